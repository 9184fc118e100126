#include "actors/worker/worker_host.hpp"

#include "actors/protocol/uplink.hpp"
#include "actors/worker/worker.hpp"

#include <csignal>

namespace troupe {
namespace {

std::atomic<bool> asked_to_leave = false;

} // namespace

void ask_to_leave() {
  asked_to_leave = true;
}

void handle_worker_signals() {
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

struct worker_host::impl {
  runtime actors{{}, 1};
  worker_actor handle;
  worker* self = nullptr;
  std::optional<uplink> link;
};

worker_host::worker_host(const worker_identity& identity, compute& user_side, uint16_t port)
    : impl_(std::make_unique<impl>()) {
  std::tie(impl_->handle, impl_->self) =
      spawn_local<worker>(impl_->actors.system(), identity, &user_side, &asked_to_leave);
  const auto post = poster_for(impl_->handle);
  auto* self = impl_->self;
  impl_->link.emplace(
      impl_->actors, parse_endpoint(identity.supervisor),
      uplink::callbacks{
          .connected =
              [=](const contact& reached) { post([=] { self->connected(reached, port); }); },
          .waiting = [=](const std::string&, bool) { post([=] { self->disconnected(); }); },
          .refused = [](const std::string& why) { exit_worker(why, 2); }});
}

worker_host::~worker_host() = default;

compute_listener worker_host::listener() const {
  return impl_->self->listener(poster_for(impl_->handle));
}

} // namespace troupe
