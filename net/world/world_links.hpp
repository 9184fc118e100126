#pragma once

#include "net/comm/transport.hpp"
#include "net/tensor/collective_call.hpp"
#include "net/world/device_turn.hpp"

namespace troupe::detail {

struct tagged_tensor {
  at::Tensor tensor;
  int64_t tag = 0;
};

/// Moves tensors among the members of one world. Its calls block. There may be one send and one
/// receive for each peer at a time, and one collective.
///
/// Labels travel ahead of the tensors, on the host. So members that disagree find out on any back
/// end, and a kernel is launched only once its peers are about to launch theirs.
///
/// Calls throw `interrupted` or `communication_error`. After a `collective_mismatch` the members
/// are still in step.
class world_links {
public:
  /// `processes` has each rank's process number. A `plain` world is one communicator, with no
  /// messages, labels or turns; there a mismatch leaves the members out of step.
  world_links(const communicator_options& options, at::Device device,
              const std::vector<uint64_t>& processes, bool plain);

  void connect(const std::shared_ptr<rendezvous>& keys);

  bool can_send_at_once(const at::Tensor& tensor, int to) const;
  void send(const tagged_tensor& message, int to);

  /// Receives into `into` if that is defined. `begun` is called once a message is on its way.
  tagged_tensor receive(const at::Tensor& into, int from, const std::function<void()>& begun);

  tensor_list run(const collective_call& call);

  // Any thread.
  void flush() { messages().flush(); }
  void cut(int peer) { messages().cut(peer); }
  void fence();

  /// Ends what runs on the GPU. It may have to wait for another world's turn there. Unless
  /// `all_fenced`, it first waits for the other members to say that they are.
  void abort(bool all_fenced);

  /// After `abort`, when no call runs any more.
  void close();

private:
  int rank() const { return data_->rank(); }
  bool takes_turns() const { return host_ != data_; }
  transport& messages() const { return *host_->host_transport(); }

  void pass_token(channel on, int peer, bool sends);
  bool comes_before(int peer) const { return places_[rank()] < places_[peer]; }
  void transfer_on_device(const at::Tensor& tensor, int peer, bool sends);

  /// Runs a collective's `work`, in turn.
  void on_device(const std::function<void()>& work);

  at::Device device_;
  bool plain_;
  std::vector<int> places_;            ///< Of each rank, in the order of turns.
  std::shared_ptr<communicator> data_; ///< Carries the tensors.
  std::shared_ptr<communicator> host_; ///< Carries labels and tokens. On CPUs it is the same.
  device_turn turn_;
  std::stop_source fenced_;
  std::vector<tagged_tensor> kept_; ///< For each peer, a message that did not fit its receive.
};

} // namespace troupe::detail
