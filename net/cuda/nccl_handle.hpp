#pragma once

#include <functional>
#include <mutex>
#include <nccl.h>

namespace troupe {

/// A non-blocking NCCL communicator that only one thread is inside at a time.
///
/// `init`, `launch` and `await` throw `interrupted` after `abort`, and `communication_error` if
/// NCCL reports a failure. Destroying it aborts nothing: that could hand junk to a peer not yet
/// fenced.
class nccl_handle {
public:
  explicit nccl_handle(bool spin) : spin_(spin) {}

  /// Returns when all ranks have joined.
  void init(const ncclUniqueId& id, int rank, int size);

  /// Makes one NCCL call, and returns when its kernel is on the stream.
  void launch(const char* what, const std::function<ncclResult_t(ncclComm_t)>& call);

  /// Returns when `done` holds and NCCL has reported nothing wrong up to then.
  void await(const char* what, const std::function<bool()>& done);

  /// Ends the communicator's kernels and frees it. It blocks, and may never return.
  /// `select_device` is called first, if there is anything to abort.
  void abort(const std::function<void()>& select_device);

private:
  bool settled(const char* what, const std::function<ncclResult_t(ncclComm_t)>& call);

  bool spin_;
  std::mutex inside_;
  ncclComm_t comm_ = nullptr;
  bool aborted_ = false;
};

} // namespace troupe
