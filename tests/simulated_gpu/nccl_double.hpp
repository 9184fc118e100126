#pragma once

#include <atomic>
#include <cstddef>
#include <nccl.h>

/// NCCL's C interface on the simulated GPU. A kernel exchanges device memory with its peers, which
/// may be other processes. It is as awkward as NCCL:
///
/// - Calls return `ncclInProgress`, a lost peer raises no error, and an aborted kernel ends
/// normally
///   with junk.
/// - It refuses two ranks on one GPU of a host. The host is NCCL_HOSTID, or else SIMULATED_HOST.
/// - An algorithm takes its memory when it is first used, unless NCCL_RUNTIME_CONNECT is 0.
/// - An abort ends the kernels, and then waits until the host's other ranks have aborted or died.
///
/// A call that breaks one of NCCL's rules ends the process.
///
/// docs/simulated-gpu.md lists the faults that break its links.
namespace troupe::testing::nccl_double {

/// The byte that an aborted kernel fills its output with.
inline constexpr unsigned char junk = 0x5a;

/// The device memory that each of its two algorithms takes.
inline constexpr size_t algorithm_bytes = size_t{1} << 20U;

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

} // namespace troupe::testing::nccl_double
