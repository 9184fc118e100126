#include "model/tensors/tensor_transfer.hpp"

#include "model/tensors/runtime.hpp"
#include "model/tensors/tensor_file.hpp"
#include "net/tensor/tensor_buffer.hpp"

#include <ATen/ATen.h>

namespace troupe {

scratch_maker scratch_for(const communicator& world) {
  const auto& options = world.options();
  return [device = device_at(options.kind == backend::nccl ? options.device : -1)](size_t bytes) {
    return buffer_of(at::empty({static_cast<int64_t>(bytes)}, at::device(device).dtype(at::kByte)));
  };
}

received_tensors transfer_tensors(communicator& world, int source, bool wants,
                                  const tensor_offer& own, const tensor_placer& place) {
  const bool sends = world.rank() == source;
  wants = wants && !sends;
  named_state sent{.metadata = own.metadata, .common = wants ? 0 : own.common};
  for (const auto& item : std::span(own.tensors).first(sends ? own.tensors.size() : sent.common)) {
    sent.entries.push_back(entry_for(item));
    sent.buffers.push_back(buffer_of(item.tensor.detach().contiguous()));
    if (sends && own.compares && world.size() > 1 && sent.digests.size() < own.common)
      sent.digests.push_back(digest_of(item.tensor));
  }
  received_tensors received;
  state_receiver receiver{.scratch = scratch_for(world)};
  if (wants) {
    receiver.place = [&](const safetensors_entry& entry) {
      const auto given = place ? place(entry.name) : at::Tensor();
      return buffer_of(received.tensors[entry.name] =
                           given.defined() ? given : empty_tensor_for(entry, "the state"));
    };
    receiver.digest = [&](const safetensors_entry& entry) {
      const auto found = std::ranges::find(own.tensors, entry.name, &named_tensor::name);
      if (found == own.tensors.end() || found->tensor.sizes() != entry.shape)
        return uint64_t{0};
      return digest_of(received.tensors[entry.name] = found->tensor);
    };
  }
  received.metadata = transfer_state(world, source, sent, receiver);
  return received;
}

state_backup::state_backup(const training_state& state)
    : block_(state.block()), rows_(state.rows(state.counters.step > 0)),
      copy_(write_tensors(rows_, {})) {}

void state_backup::restore() const {
  block_.zero_();
  read_tensors(copy_, parse_safetensors(copy_, "the backup"), rows_, "the backup");
}

} // namespace troupe
