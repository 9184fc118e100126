#include "net/cuda/nccl_handle.hpp"

#include "net/comm/communicator.hpp"

#include <chrono>
#include <thread>
#include <utility>

namespace troupe {
namespace {

using namespace std::chrono_literals;

// Neither NCCL nor a stream has a wait that an error or an abort would end, so they are polled.
constexpr auto nccl_spin_limit = 2ms;
constexpr auto nccl_poll_interval = 50us;

ncclResult_t progress_of(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  const auto result = ncclCommGetAsyncError(comm, &state);
  return result == ncclSuccess ? state : result;
}

} // namespace

bool nccl_handle::settled(const char* what, const std::function<ncclResult_t(ncclComm_t)>& call) {
  const std::lock_guard lock(inside_);
  if (aborted_)
    throw interrupted();
  const auto result = call(comm_);
  if (result == ncclSuccess || result == ncclInProgress)
    return result == ncclSuccess;
  auto message = std::string("NCCL failed in ") + what + ": " + ncclGetErrorString(result);
  if (const char* detail = ncclGetLastError(comm_); detail != nullptr && *detail != '\0')
    message.append(" (").append(detail).append(")");
  throw communication_error(message);
}

void nccl_handle::init(const ncclUniqueId& id, int rank, int size) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  launch("connecting",
         [&](ncclComm_t) { return ncclCommInitRankConfig(&comm_, size, id, rank, &config); });
}

void nccl_handle::launch(const char* what, const std::function<ncclResult_t(ncclComm_t)>& call) {
  // Whatever the call returns, only the communicator's state says that it is ready for the next.
  settled(what, call);
  await(what, [] { return true; });
}

void nccl_handle::await(const char* what, const std::function<bool()>& done) {
  const auto spin_until = std::chrono::steady_clock::now() + nccl_spin_limit;
  for (;;) {
    const bool was_done = done();
    if (settled(what, progress_of) && was_done)
      return;
    if (spin_ && std::chrono::steady_clock::now() < spin_until)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(nccl_poll_interval);
  }
}

void nccl_handle::abort(const std::function<void()>& select_device) {
  // Once the flag is set nobody enters again, so the owner need not wait out the abort to unwind.
  std::unique_lock lock(inside_);
  aborted_ = true;
  auto* comm = std::exchange(comm_, nullptr);
  lock.unlock();
  if (comm == nullptr)
    return;
  select_device();
  ncclCommAbort(comm);
}

} // namespace troupe
