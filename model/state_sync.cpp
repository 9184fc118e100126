#include "model/state_sync.hpp"

#include "config/errors.hpp"
#include "model/identity.hpp"
#include "model/safetensors.hpp"
#include "net/step_meter.hpp"

#include <ATen/ATen.h>

namespace troupe {
namespace {

/// All the memory that a transfer costs on a member's device.
constexpr int64_t transfer_chunk_bytes = int64_t{64} << 20;

/// A link that dies in a transfer is found by all members' waiting.
void await_peers(communicator& world) {
  const timed_as peers(activity::waiting);
  world.wait();
}

/// What it takes to put a state's tensors back as they are now. It is kept on the host, since a GPU
/// may have no room for a second copy.
class state_backup {
public:
  explicit state_backup(const training_state& state) : block_(state.block()) {
    // Until the first step, all that the optimizer keeps is zero.
    for (const auto& [name, tensor] : state.contents())
      if (state.counters.step > 0 || name.starts_with("model."))
        copies_.emplace_back(tensor, tensor.to(at::kCPU, tensor.scalar_type(),
                                               /*non_blocking=*/false, /*copy=*/true));
  }

  void restore() const {
    block_.zero_();
    for (const auto& [tensor, copy] : copies_)
      tensor.copy_(copy);
  }

private:
  at::Tensor block_;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
};

} // namespace

file_bytes share_bytes(communicator& world, int source, file_bytes bytes, bool want,
                       at::Device device, lent_tensors& lent) {
  const auto shared_size = lent.add(at::full({1}, std::ssize(bytes), at::kLong).to(device));
  world.start_broadcast(shared_size, source);
  await_peers(world);
  const auto size = shared_size.item<int64_t>();
  const bool sends = world.rank() == source;
  if (!sends)
    bytes.assign(want ? static_cast<size_t>(size) : 0, '\0');
  const auto chunk = lent.add(
      at::empty({std::min(size, transfer_chunk_bytes)}, at::device(device).dtype(at::kByte)));
  for (int64_t done = 0; done < size; done += transfer_chunk_bytes) {
    const auto part = lent.add(chunk.slice(0, 0, size - done));
    const auto here = [&] { return at::from_blob(bytes.data() + done, part.sizes(), at::kByte); };
    if (sends)
      part.copy_(here());
    world.start_broadcast(part, source);
    await_peers(world);
    if (want && !sends)
      here().copy_(part);
  }
  return bytes;
}

void require_same_identity(communicator& world, int source, const std::string& identity,
                           at::Device device, lent_tensors& lent) {
  // Each member fills its own row with a checksum and a size, so the sum is a table of them all.
  const auto table = at::zeros({world.size(), 2}, at::kLong);
  auto rows = table.accessor<int64_t, 2>();
  rows[world.rank()][0] = checksum_of(identity);
  rows[world.rank()][1] = std::ssize(identity);
  const auto shared = lent.add(table.to(device));
  world.start_all_reduce(shared);
  await_peers(world);
  table.copy_(shared);

  for (int rank = 0; rank < world.size(); ++rank) {
    if (rows[rank][0] == rows[source][0] && rows[rank][1] == rows[source][1])
      continue;
    const std::string odd(share_bytes(world, rank, file_bytes(identity), true, device, lent));
    const std::string wanted(share_bytes(world, source, file_bytes(identity), true, device, lent));
    throw input_error("the workers differ: " +
                      spell_difference(odd, "on rank " + std::to_string(rank), wanted,
                                       "on rank " + std::to_string(source)) +
                      "; every node needs the same program and data");
  }
}

void transfer_state(communicator& world, int source, bool behind, training_state& state,
                    lent_tensors& lent) {
  const auto& block = state.block();
  auto& counters = state.counters;
  auto numbers = counters.updates;
  numbers.insert(numbers.end(), {counters.step, counters.skipped, counters.skipped_in_a_row});
  const auto shared_numbers = lent.add(at::tensor(numbers, at::kLong).to(block.device()));
  world.start_broadcast(shared_numbers, source);

  const auto size = block.numel();
  const bool sends = world.rank() == source;
  const auto backup = behind && !sends ? std::optional<state_backup>(state) : std::nullopt;
  const auto chunk =
      lent.add(at::empty({sends ? 0 : std::min(size, transfer_chunk_bytes)}, block.options()));
  try {
    for (int64_t done = 0; done < size; done += transfer_chunk_bytes) {
      const auto place = block.slice(0, done, done + transfer_chunk_bytes);
      const auto carrier = lent.add(sends ? place : chunk.narrow(0, 0, place.numel()));
      world.start_broadcast(carrier, source);
      await_peers(world);
      if (backup)
        place.copy_(carrier);
    }
  } catch (...) {
    if (backup)
      backup->restore();
    throw;
  }
  if (!backup)
    return;

  at::from_blob(numbers.data(), {std::ssize(numbers)}, at::kLong).copy_(shared_numbers);
  const auto slots = counters.updates.size();
  std::copy_n(numbers.begin(), slots, counters.updates.begin());
  counters.step = numbers[slots];
  counters.skipped = numbers[slots + 1];
  counters.skipped_in_a_row = numbers[slots + 2];
}

} // namespace troupe
