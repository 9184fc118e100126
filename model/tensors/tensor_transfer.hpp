#pragma once

#include "model/exchange/state_transfer.hpp"
#include "model/tensors/training_state.hpp"
#include "troupe/source.hpp"

namespace troupe {

struct received_tensors {
  text_map metadata;
  tensor_map tensors;
};

/// `transfer_state` for tensors. Only `source`'s `own` and `metadata` count. A member that `wants`
/// them gets those that `into` names there, and the others as new tensors on the host.
received_tensors transfer_tensors(communicator& world, int source, bool wants,
                                  const std::vector<named_tensor>& own,
                                  const text_map& metadata = {}, const tensor_map& into = {});

/// What it takes to put a state's tensors back as they are now. It is kept on the host, since a GPU
/// may have no room for a second copy.
class state_backup {
public:
  explicit state_backup(const training_state& state);
  void restore() const;

private:
  at::Tensor block_;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
};

} // namespace troupe
