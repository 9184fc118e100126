#pragma once

#include "base/file_bytes.hpp"
#include "model/exchange/state_transfer.hpp"
#include "model/tensors/training_state.hpp"
#include "troupe/source.hpp"

namespace troupe {

struct received_tensors {
  text_map metadata;
  tensor_map tensors;
};

/// What a member brings to `transfer_tensors`.
struct tensor_offer {
  std::vector<named_tensor> tensors;
  text_map metadata;
  size_t common = 0; ///< So many of the first tensors are the same on all holders.
  /// Whether those that want these may well have built the same bits, which are then not sent.
  bool compares = false;
};

/// Where a member that wants a tensor gets it. If that is undefined, it gets a new one on the host.
using tensor_placer = std::function<at::Tensor(const std::string& name)>;

/// `transfer_state` for tensors. What was not sent is returned from the member's `own`.
received_tensors transfer_tensors(communicator& world, int source, bool wants,
                                  const tensor_offer& own, const tensor_placer& place = {});

/// Room on the device that `world` works on.
scratch_maker scratch_for(const communicator& world);

/// What it takes to put a state's tensors back as they are now. It is kept on the host, since a GPU
/// may have no room for a second copy, and on disk if the host has none either.
class state_backup {
public:
  explicit state_backup(const training_state& state);
  void restore() const;

private:
  at::Tensor block_;
  std::vector<named_tensor> rows_;
  file_bytes copy_;
};

} // namespace troupe
