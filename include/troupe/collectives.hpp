#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

namespace troupe {

enum class reduce_op { sum, mean, max, min };

/// Operations among the workers of a loop's generation or of a process group. All members make the
/// same calls in the same order, with tensors of one shape and type, on any device.
///
/// A call returns when it is done. If a member is lost or the work is cancelled, it throws
/// `interrupted` or `communication_error` and has changed no tensor. Let those pass.
class collectives {
public:
  virtual ~collectives() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Combines `tensor` over all members, in place. All of them get the same bits.
  virtual void all_reduce(const at::Tensor& tensor, reduce_op how) = 0;
  void all_reduce(const at::Tensor& tensor) { all_reduce(tensor, reduce_op::sum); }

  /// Copies `root`'s `tensor` into that of every other member.
  virtual void broadcast(const at::Tensor& tensor, int root) = 0;

  /// Every member's `tensor`, in the order of their ranks. Their first sizes may differ.
  virtual std::vector<at::Tensor> all_gather(const at::Tensor& tensor) = 0;

  /// Returns when all members have called it.
  virtual void barrier() = 0;

  /// Its owner changes whenever the members are connected anew, and so may be other processes.
  virtual std::weak_ptr<const void> connection() const { return {}; }
};

} // namespace troupe
