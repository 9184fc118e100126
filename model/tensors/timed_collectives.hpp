#pragma once

#include "base/step_meter.hpp"
#include "net/tensor/collective_call.hpp"

#include <ATen/ops/from_blob.h>

namespace troupe {

/// `Base`'s collectives on a communicator, which count as waiting in the step's time.
template <class Base = collectives>
class timed_collectives : public detail::collectives_by_call<Base> {
public:
  timed_collectives(communicator& world, at::Device device) : peers_(world), device_(device) {}

  int rank() const final { return peers_.rank(); }
  int size() const final { return peers_.size(); }

protected:
  detail::tensor_list run(const detail::collective_call& call) override {
    call.check(rank(), size());
    const timed_as waiting(activity::waiting);
    return detail::perform_unchecked(peers_, call, device_);
  }

private:
  communicator& peers_;
  at::Device device_;
};

/// The largest of all members' numbers.
inline int64_t most_among(communicator& world, at::Device device, int64_t own) {
  timed_collectives<>(world, device)
      .all_reduce(at::from_blob(&own, {1}, at::kLong), reduce_op::max);
  return own;
}

} // namespace troupe
