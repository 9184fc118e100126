#include "model/tensors/tensor_transfer.hpp"

#include "model/tensors/runtime.hpp"
#include "model/tensors/tensor_file.hpp"
#include "net/tensor/tensor_buffer.hpp"

#include <ATen/ATen.h>

namespace troupe {

received_tensors transfer_tensors(communicator& world, int source, bool wants,
                                  const std::vector<named_tensor>& own, const text_map& metadata,
                                  const tensor_map& into) {
  named_state sent;
  if (world.rank() == source) {
    sent.metadata = metadata;
    for (const auto& item : own) {
      sent.entries.push_back(entry_for(item));
      sent.buffers.push_back(buffer_of(item.tensor.detach().contiguous()));
    }
  }
  received_tensors received;
  state_receiver receiver{.scratch = [&](size_t bytes) {
    const auto& options = world.options();
    const auto device = device_at(options.kind == backend::nccl ? options.device : -1);
    return buffer_of(at::empty({static_cast<int64_t>(bytes)}, at::device(device).dtype(at::kByte)));
  }};
  if (wants)
    receiver.place = [&](const safetensors_entry& entry) {
      const auto given = into.find(entry.name);
      return buffer_of(received.tensors[entry.name] = given != into.end()
                                                          ? given->second
                                                          : empty_tensor_for(entry, "the state"));
    };
  received.metadata = transfer_state(world, source, sent, receiver).metadata;
  return received;
}

state_backup::state_backup(const training_state& state) : block_(state.block()) {
  // Until the first step, all that the optimizer keeps is zero.
  for (const auto& [name, tensor] : state.contents())
    if (state.counters.step > 0 || name.starts_with("model."))
      copies_.emplace_back(
          tensor, tensor.to(at::kCPU, tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/true));
}

void state_backup::restore() const {
  block_.zero_();
  for (const auto& [tensor, copy] : copies_)
    tensor.copy_(copy);
}

} // namespace troupe
