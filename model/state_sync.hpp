#pragma once

#include "model/training_state.hpp"
#include "net/comm/communicator.hpp"
#include "net/file_bytes.hpp"

#include <string>
#include <vector>

namespace troupe {

/// Keeps the temporary tensors that a communicator was given, which an interrupted one may still
/// write to until it is closed.
class lent_tensors {
public:
  at::Tensor add(at::Tensor tensor) { return tensors_.emplace_back(std::move(tensor)); }
  void clear() { tensors_.clear(); }

private:
  std::vector<at::Tensor> tensors_;
};

/// Throws one and the same `input_error` on all members unless they all have `source`'s identity.
void require_same_identity(communicator& world, int source, const std::string& identity,
                           at::Device device, lent_tensors& lent);

/// Sends `source`'s `bytes` to the members that `want` them. The others get nothing back.
file_bytes share_bytes(communicator& world, int source, file_bytes bytes, bool want,
                       at::Device device, lent_tensors& lent);

/// Sends `source`'s state to the members that are `behind`. If it throws, nothing has changed.
void transfer_state(communicator& world, int source, bool behind, training_state& state,
                    lent_tensors& lent);

} // namespace troupe
