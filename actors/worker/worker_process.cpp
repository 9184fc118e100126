#include "actors/worker/worker_process.hpp"

#include "actors/worker/compute_thread.hpp"
#include "actors/worker/worker_host.hpp"
#include "base/errors.hpp"
#include "base/memory.hpp"

#include <cstdio>

namespace troupe {

int run_worker_process(const call_service& serve_calls) {
  handle_worker_signals();
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    const auto identity = own_identity();
    // Until it holds a job's state, its death costs least.
    if (identity.group == 0)
      set_expendable(true);
    compute_thread compute(identity);
    const uint16_t port = identity.group != 0 ? serve_calls(identity, compute) : 0;
    const worker_host host(identity, compute, port);
    compute.run(host.listener());
  } catch (const input_error& error) {
    exit_worker(error.what(), 2);
  }
}

} // namespace troupe
