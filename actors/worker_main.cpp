#include "actors/worker_main.hpp"

#include "actors/calls/call_server.hpp"
#include "actors/state/checkup.hpp"
#include "actors/worker/self_check.hpp"
#include "actors/worker/worker_process.hpp"
#include "model/errand.hpp"

#include <cstdlib>

namespace troupe {

int run_worker() {
  if (const char* cuda_module = std::getenv(checkup_variable))
    return check_self(cuda_module);
  if (std::getenv(errand_variable) != nullptr)
    return run_errand();
  return run_worker_process(serve_calls);
}

void serve_if_worker() {
  if (std::getenv(worker_variable) != nullptr || std::getenv(errand_variable) != nullptr)
    std::exit(run_worker());
}

} // namespace troupe
