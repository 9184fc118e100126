#pragma once

#include "net/comm/communicator.hpp"
#include "troupe/collectives.hpp"

#include <array>

namespace troupe::detail {

using tensor_list = std::vector<at::Tensor>;

/// What travels ahead of a tensor, and always on the host.
struct tensor_label {
  static constexpr int max_dims = 12;

  /// Throws `input_error` for a tensor that cannot travel.
  static tensor_label of(const at::Tensor& tensor);

  at::IntArrayRef shape() const { return {sizes.data(), static_cast<size_t>(dims)}; }
  bool fits(const at::Tensor& tensor) const;

  /// Whether the two differ in nothing but their first size.
  bool has_rows_of(const tensor_label& other) const {
    return type == other.type && dims == other.dims &&
           (dims == 0 || shape().slice(1) == other.shape().slice(1));
  }

  /// Such as `Float[2, 3]`.
  std::string text() const;

  int64_t tag = 0; ///< Whatever its sender likes.
  at::ScalarType type = at::kByte;
  std::array<int8_t, 3> unused{};
  int32_t dims = 0;
  std::array<int64_t, max_dims> sizes{};
};

/// Throws `input_error` for a tensor that cannot take what arrives.
void require_writable(const at::Tensor& tensor);

/// `tensor`, dense and contiguous on `device`.
at::Tensor carried(const at::Tensor& tensor, at::Device device);

enum class call_kind {
  broadcast,
  reduce,
  all_reduce,
  gather,
  all_gather,
  scatter,
  reduce_scatter,
  all_to_all,
  barrier,
  call_ended, ///< A barrier after a graph's call, as is the next.
  call_failed,
};

/// A collective on tensors, which may lie on any device and in any order of strides.
struct collective_call {
  call_kind kind = call_kind::barrier;
  tensor_list tensors;
  int root = 0;
  reduce_op how = reduce_op::sum;

  const char* name() const;

  /// Throws `input_error` unless this rank can make the call.
  void check(int rank, int size) const;
};

/// A collective has met another rank's `call_failed`.
class partner_failed : public collective_mismatch {
public:
  partner_failed() : collective_mismatch("another rank's call has failed") {}
};

/// Tells every member what all the others have called, and returns each one's label for this one.
/// If they disagree, all of them throw the same `collective_mismatch`, and are still in step.
std::vector<tensor_label> agree_on(communicator& world, const collective_call& call);

/// Makes the call, and puts new tensors on `device`. It changes no tensor unless it succeeds.
/// `labels` come from `agree_on`; only calls whose shapes may differ among the members need them.
tensor_list perform(communicator& world, const collective_call& call, at::Device device,
                    const std::vector<tensor_label>& labels);

/// One of the calls of `collectives`, with no round of labels unless it gathers.
tensor_list perform_unchecked(communicator& world, const collective_call& call, at::Device device);

/// The public `collectives` of `Base`, all made by one function.
template <class Base = collectives>
class collectives_by_call : public Base {
public:
  using Base::all_reduce;
  void all_reduce(const at::Tensor& tensor, reduce_op how) final {
    run({call_kind::all_reduce, {tensor}, 0, how});
  }
  void broadcast(const at::Tensor& tensor, int root) final {
    run({call_kind::broadcast, {tensor}, root});
  }
  tensor_list all_gather(const at::Tensor& tensor) final {
    auto parts = run({call_kind::all_gather, {tensor}});
    for (auto& part : parts)
      part = part.to(tensor.device());
    return parts;
  }
  void barrier() final { run({call_kind::barrier}); }

protected:
  virtual tensor_list run(const collective_call& call) = 0;
};

} // namespace troupe::detail
