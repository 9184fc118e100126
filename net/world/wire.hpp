#pragma once

#include "net/comm/blocking_collectives.hpp"
#include "net/comm/host_channels.hpp"
#include "net/world/device_turn.hpp"
#include "net/world/operation.hpp"

#include <array>

namespace troupe::detail {

/// What travels ahead of a tensor, and always on the host.
struct tensor_label {
  static constexpr int max_dims = 12;

  /// Throws `input_error` for a tensor that cannot travel.
  static tensor_label of(const at::Tensor& tensor);

  at::IntArrayRef shape() const { return {sizes.data(), static_cast<size_t>(dims)}; }
  bool fits(const at::Tensor& tensor) const;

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

struct tagged_tensor {
  at::Tensor tensor;
  int64_t tag = 0;
};

enum class collective_kind {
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

struct collective_call {
  collective_kind kind = collective_kind::barrier;
  tensor_list tensors;
  int root = 0;
  reduce_op how = reduce_op::sum;

  /// Throws `input_error` unless this rank can make the call.
  void check(int rank, int size) const;
};

/// A collective has met another rank's `call_failed`.
class partner_failed : public collective_mismatch {
public:
  partner_failed() : collective_mismatch("another rank's call has failed") {}
};

/// Moves tensors among the members of one world. Its calls block. There may be one send and one
/// receive for each peer at a time, and one collective.
///
/// Calls throw `interrupted` or `communication_error`. After a `collective_mismatch` the members
/// are still in step.
class world_wire {
public:
  /// `processes` has each rank's process number.
  world_wire(const communicator_options& options, at::Device device,
             const std::vector<std::string>& processes);

  void connect(const std::shared_ptr<rendezvous>& keys);

  bool can_send_at_once(const at::Tensor& tensor, int to) const;
  void send(const tagged_tensor& message, int to);

  /// Receives into `into` if that is defined. `begun` is called once a message is on its way.
  tagged_tensor receive(const at::Tensor& into, int from, const std::function<void()>& begun);

  /// In wire_collectives.cpp.
  tensor_list run(const collective_call& call);

  // Any thread, and neither blocks.
  void cut(int peer) { channels_->cut(peer); }
  void fence();

  /// Ends what runs on the GPU. It may have to wait for another world's turn there.
  void abort();

  /// After `abort`, when no call runs any more.
  void close();

private:
  int rank() const { return options_.rank; }
  int size() const { return options_.size; }
  at::Device carrier() const { return nccl_ ? device_ : at::Device(at::kCPU); }

  /// `tensor` as the back end can carry it.
  at::Tensor carried(const at::Tensor& tensor) const;
  at::Tensor empty_for(const tensor_label& label) const;

  void pass_token(channel on, int peer, bool sends);
  bool comes_before(int peer) const { return places_[rank()] < places_[peer]; }
  void on_device(const tensor_transfer& transfer);

  /// Runs a collective's `work`, in turn.
  void on_device(const std::function<void()>& work);

  /// The transfers of a collective.
  void move(const std::vector<tensor_transfer>& transfers);

  // wire_collectives.cpp
  void agree(const collective_call& call);
  void require_agreement(collective_kind kind) const;
  tensor_list trade(const tensor_list& outgoing, tensor_list incoming);
  tensor_list collect(const tensor_list& outgoing, bool receives);
  at::Tensor reduce_own(const tensor_list& pieces, reduce_op how);
  at::Tensor reduced(const collective_call& call);
  at::Tensor spread(const collective_call& call);

  communicator_options options_;
  at::Device device_;
  std::vector<int> places_; ///< Of each rank, in the order of turns.
  std::unique_ptr<host_channels> channels_;
  std::shared_ptr<communicator> nccl_;
  std::optional<blocking_collectives> nccl_collectives_;
  device_turn turn_;
  std::stop_source fenced_;

  std::vector<tagged_tensor> kept_; ///< For each peer, a message that did not fit its receive.
  std::vector<tensor_label> told_;  ///< To each rank in this collective.
  std::vector<tensor_label> heard_;
};

} // namespace troupe::detail
