#pragma once

#include "net/comm/blocking_collectives.hpp"
#include "net/step_meter.hpp"

namespace troupe {

/// `Base`'s collectives on a communicator, which count as waiting in the step's time. If one is
/// interrupted, this must live until that communicator is closed.
template <class Base = collectives>
class timed_collectives : public Base {
public:
  timed_collectives(communicator& world, at::Device device) : peers_(world, device) {}

  int rank() const final { return peers_.rank(); }
  int size() const final { return peers_.size(); }

  using Base::all_reduce;
  void all_reduce(const at::Tensor& tensor, reduce_op how) final {
    const timed_as peers(activity::waiting);
    peers_.all_reduce(tensor, how);
  }
  void broadcast(const at::Tensor& tensor, int root) final {
    const timed_as peers(activity::waiting);
    peers_.broadcast(tensor, root);
  }
  std::vector<at::Tensor> all_gather(const at::Tensor& tensor) final {
    const timed_as peers(activity::waiting);
    return peers_.all_gather(tensor);
  }
  void barrier() final {
    const timed_as peers(activity::waiting);
    peers_.barrier();
  }

private:
  blocking_collectives peers_;
};

} // namespace troupe
