#pragma once

#include "troupe/errors.hpp"

#include <atomic>
#include <functional>
#include <mutex>
#include <nccl.h>
#include <optional>

namespace troupe {

/// A non-blocking NCCL communicator that only one thread is inside at a time.
///
/// `init`, `launch` and `await` throw `interrupted` after `abort`, and `communication_error` if
/// NCCL reports a failure other than a lack of memory. Destroying it aborts nothing: that could
/// hand junk to a peer not yet fenced.
class nccl_handle {
public:
  nccl_handle(int rank, bool spin) : rank_(rank), spin_(spin) {}

  /// Returns when all ranks have joined.
  void init(const ncclUniqueId& id, int size);

  /// Makes one NCCL call. A thread of NCCL's puts its kernel on the stream meanwhile.
  void launch(const std::function<ncclResult_t(ncclComm_t)>& call);

  /// Waits for that. It comes before the next `launch`, and before any other use of the stream.
  void finish_launch();

  /// Returns when `done` holds and NCCL has reported nothing wrong up to then.
  void await(const char* what, const std::function<bool()>& done);

  /// What NCCL has found wrong. Any thread.
  std::optional<communication_error> poll_failure();

  /// Whether a `launch` is unfinished, so that NCCL may yet put its kernel on the stream.
  bool may_launch() const { return launching_; }

  /// Ends the communicator's kernels and frees it. It blocks, and may never return.
  /// `select_device` is called first, if there is anything to abort.
  void abort(const std::function<void()>& select_device);

private:
  std::optional<communication_error> failure_in(const char* what, ncclResult_t result) const;
  bool settled(const char* what, const std::function<ncclResult_t(ncclComm_t)>& call);

  int rank_;
  bool spin_;
  std::atomic<bool> launching_ = false;
  std::mutex inside_;
  ncclComm_t comm_ = nullptr;
  bool aborted_ = false;
};

} // namespace troupe
