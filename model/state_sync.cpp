#include "model/state_sync.hpp"

#include "config/errors.hpp"
#include "model/identity.hpp"
#include "model/safetensors.hpp"

#include <ATen/ATen.h>

namespace troupe {
namespace {

/// A level member has to take part in the broadcast; this is all the memory that it costs there.
constexpr int64_t transfer_chunk_bytes = int64_t{64} << 20;

/// `root`'s `text`, of which every member knows the size.
std::string share_text(communicator& world, int root, std::string text, int64_t size,
                       at::Device device, lent_tensors& lent) {
  text.resize(static_cast<size_t>(size));
  const auto here = at::from_blob(text.data(), {size}, at::kByte);
  const auto shared = lent.add(here.to(device, at::kByte, false, /*copy=*/true));
  world.start_broadcast(shared, root);
  world.wait();
  here.copy_(shared);
  return text;
}

} // namespace

void require_same_identity(communicator& world, int source, const std::string& identity,
                           at::Device device, lent_tensors& lent) {
  // Each member fills its own row with a checksum and a size, so the sum is a table of them all.
  const auto table = at::zeros({world.size(), 2}, at::kLong);
  auto rows = table.accessor<int64_t, 2>();
  rows[world.rank()][0] = checksum_of(identity);
  rows[world.rank()][1] = std::ssize(identity);
  const auto shared = lent.add(table.to(device));
  world.start_all_reduce(shared);
  world.wait();
  table.copy_(shared);

  for (int rank = 0; rank < world.size(); ++rank) {
    if (rows[rank][0] == rows[source][0] && rows[rank][1] == rows[source][1])
      continue;
    const auto odd = share_text(world, rank, identity, rows[rank][1], device, lent);
    const auto wanted = share_text(world, source, identity, rows[source][1], device, lent);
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
  const auto spare_size = behind ? size : std::min(size, transfer_chunk_bytes);
  const auto memory = sends ? block : lent.add(at::empty({spare_size}, block.options()));
  for (int64_t done = 0; done < size; done += transfer_chunk_bytes) {
    const auto length = std::min(transfer_chunk_bytes, size - done);
    world.start_broadcast(lent.add(memory.narrow(0, sends || behind ? done : 0, length)), source);
    world.wait();
  }
  if (sends || !behind)
    return;

  at::from_blob(numbers.data(), {std::ssize(numbers)}, at::kLong).copy_(shared_numbers);
  block.copy_(memory);
  const auto slots = counters.updates.size();
  std::copy_n(numbers.begin(), slots, counters.updates.begin());
  counters.step = numbers[slots];
  counters.skipped = numbers[slots + 1];
  counters.skipped_in_a_row = numbers[slots + 2];
}

} // namespace troupe
