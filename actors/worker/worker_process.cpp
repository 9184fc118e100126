#include "actors/worker/worker_process.hpp"

#include "actors/wire/uplink.hpp"
#include "actors/worker/worker.hpp"
#include "config/errors.hpp"
#include "net/memory.hpp"

#include <csignal>
#include <cstdio>

namespace troupe {
namespace {

std::atomic<bool> asked_to_leave = false;

void handle_signals() {
  // A scheduler sends SIGTERM to every process of a job, and the state must get to safety first.
  struct sigaction leave{};
  leave.sa_handler = [](int) { asked_to_leave = true; };
  leave.sa_flags = SA_RESTART;
  ::sigaction(SIGTERM, &leave, nullptr);
  // And its warning of a time limit, which is meant for `run`. A program may have a use for it.
  for (const int warning : {SIGUSR1, SIGUSR2})
    if (const auto own = std::signal(warning, [](int) {}); own != SIG_DFL)
      std::signal(warning, own);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN); // `ulimit -f` limits shared memory too.
}

} // namespace

int run_worker_process(const call_service& serve_calls) {
  handle_signals();
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    const auto identity = own_identity();
    const auto supervisor = parse_endpoint(identity.supervisor);
    // Until it holds a job's state, its death costs least.
    if (identity.group == 0)
      set_expendable(true);
    compute_thread compute(identity);
    const uint16_t port = identity.group != 0 ? serve_calls(identity, compute) : 0;
    runtime actors({}, 1);
    const auto spawned = spawn_local<worker>(actors.system(), identity, &compute, &asked_to_leave);
    const auto post = poster_for(spawned.first);
    auto* self = spawned.second;
    const uplink link(
        actors, supervisor,
        {.connected =
             [=](const contact& reached) { post([=] { self->connected(reached, port); }); },
         .waiting = [=](const std::string&) { post([=] { self->disconnected(); }); },
         .refused = [](const std::string& why) { exit_worker(why, 2); }});
    compute.run(self->listener(post));
  } catch (const input_error& error) {
    exit_worker(error.what(), 2);
  }
}

} // namespace troupe
