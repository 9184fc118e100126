#pragma once

#include "net/comm/communicator.hpp"

#include <atomic>
#include <nccl.h>
#include <string>
#include <vector>

/// NCCL's C interface without a GPU. A "kernel" runs on its stream's thread, and exchanges CPU
/// memory with its peers, which may be other processes. It is as awkward as NCCL: calls return
/// `ncclInProgress`, a lost peer raises no error, and an aborted kernel ends normally with junk.
namespace troupe::testing::nccl_double {

/// The byte that an aborted kernel fills its output with.
inline constexpr unsigned char junk = 0x5a;

/// What a test can make the double do.
struct switches {
  std::atomic<int> version = NCCL_VERSION_CODE;
  std::atomic<int> polls_in_progress =
      2; ///< How often a poll answers `ncclInProgress` after a call.
  std::atomic<ncclResult_t> call_result = ncclInProgress;
  std::atomic<ncclResult_t> async_error = ncclSuccess;
  std::atomic<bool> hold_kernels = false; ///< They spin, as if a peer were lost.
  std::atomic<bool> peer_aborted = false; ///< Held kernels end with junk.
  std::atomic<bool> hold_polls = false;   ///< A poll stays inside NCCL.
  std::atomic<bool> hold_abort = false;
  std::atomic<bool> hold_idle = false;          ///< A question to the stream is not answered.
  std::atomic<bool> one_rank_a_process = false; ///< So all its communicators share a device.
};

/// What the double has seen.
struct counters {
  std::atomic<int> in_progress_answers = 0;
  std::atomic<int> kernels_started = 0;
  std::atomic<int> junk_results = 0;
  std::atomic<int> held_calls = 0;
  std::atomic<int> aborts_started = 0;
  std::atomic<int> live_communicators = 0;
};

switches& control();
counters& seen();

/// Puts the switches and counters back.
void reset();

/// The rules of NCCL that were broken since the last call.
std::vector<std::string> take_violations();

/// Blocks until every stream is idle, as `cudaDeviceSynchronize` does.
void synchronize_device();

/// The product's NCCL communicator, on a stream of the double.
std::shared_ptr<communicator> make(const communicator_options& options);

} // namespace troupe::testing::nccl_double
