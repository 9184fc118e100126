#include "net/cuda/nccl_handle.hpp"

#include <chrono>
#include <cstring>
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

std::optional<communication_error> nccl_handle::failure_in(const char* what,
                                                           ncclResult_t result) const {
  if (result == ncclSuccess || result == ncclInProgress)
    return std::nullopt;
  auto message = std::string("NCCL failed in ") + what + ": " + ncclGetErrorString(result);
  if (const char* detail = ncclGetLastError(comm_); detail != nullptr && *detail != '\0')
    message.append(" (").append(detail).append(")");
  // NCCL never names a peer. It only tells a failure out there from one of this host.
  return communication_error(message, result == ncclRemoteError ? -1 : rank_);
}

bool nccl_handle::settled(const char* what, const std::function<ncclResult_t(ncclComm_t)>& call) {
  const std::lock_guard lock(inside_);
  if (aborted_)
    throw interrupted();
  const auto result = call(comm_);
  const auto failure = failure_in(what, result);
  if (!failure)
    return result == ncclSuccess;
  // No link is at fault if the GPU is full. NCCL has no code for that, only these words.
  for (const auto* words : {"out of memory", "Failed to CUDA"})
    if (result == ncclUnhandledCudaError && std::strstr(failure->what(), words) != nullptr)
      throw std::runtime_error(failure->what());
  throw communication_error(*failure);
}

std::optional<communication_error> nccl_handle::poll_failure() {
  const std::unique_lock lock(inside_, std::try_to_lock);
  if (!lock || comm_ == nullptr)
    return std::nullopt;
  return failure_in("a collective", progress_of(comm_));
}

void nccl_handle::init(const ncclUniqueId& id, int size) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  settled("connecting",
          [&](ncclComm_t) { return ncclCommInitRankConfig(&comm_, size, id, rank_, &config); });
  await("connecting", [] { return true; });
}

void nccl_handle::launch(const std::function<ncclResult_t(ncclComm_t)>& call) {
  settled("starting a collective", [&](ncclComm_t comm) {
    launching_ = true;
    return call(comm);
  });
}

// Whatever the call has returned, only the communicator's state says that it is ready for the next.
void nccl_handle::finish_launch() {
  if (launching_)
    await("starting a collective", [] { return true; });
  launching_ = false;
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
  // Knowing that no kernel is still to come lets the owner go on, should the abort hang.
  for (int polls = 0; launching_ && polls < 2000; ++polls) {
    launching_ = progress_of(comm) == ncclInProgress;
    std::this_thread::sleep_for(nccl_poll_interval);
  }
  ncclCommAbort(comm);
}

} // namespace troupe
