#include "model/exchange/state_transfer.hpp"

#include "base/step_meter.hpp"
#include "config/difference.hpp"

#include <nlohmann/json.hpp>

namespace troupe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(safetensors_entry, name, type, shape, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(named_state, metadata, entries)

namespace {

/// The most that is in flight, and so all that a transfer costs on a GPU.
constexpr size_t transfer_chunk_bytes = size_t{64} << 20;

/// A link that dies in a transfer is found by all members' waiting.
void await_peers(communicator& world) {
  const timed_as peers(activity::waiting);
  world.wait();
}

/// Every member's `number`, by rank.
std::vector<int64_t> gather_numbers(communicator& world, int64_t number) {
  const auto table = host_buffer(std::vector<int64_t>(world.size()), data_type::int64);
  const auto cells = table.as<int64_t>();
  cells[world.rank()] = number;
  world.start_all_reduce(table);
  await_peers(world);
  return {cells.begin(), cells.end()};
}

/// `root`'s `text`, on every member.
std::string broadcast_text(communicator& world, int root, const std::string& text) {
  std::vector<char> bytes(text.begin(), text.end());
  bytes.resize(gather_numbers(world, std::ssize(text))[root]);
  const auto shared = host_buffer(std::move(bytes));
  world.start_broadcast(shared, root);
  await_peers(world);
  return {shared.as<char>().begin(), shared.as<char>().end()};
}

} // namespace

named_state transfer_state(communicator& world, int source, const named_state& own,
                           const state_receiver& receiver) {
  const bool sends = world.rank() == source;
  const bool wants = receiver.place && !sends;
  collective piece{.kind = collective_kind::broadcast, .root = source};
  const auto wishes = gather_numbers(world, wants ? 1 : 0);
  for (int rank = 0; rank < world.size(); ++rank)
    if (wishes[rank] != 0)
      piece.receivers.push_back(rank);
  if (piece.receivers.empty())
    return {};
  if (std::ssize(piece.receivers) + 1 == world.size())
    piece.receivers.clear();

  std::string manifest;
  nlohmann::json::to_cbor(nlohmann::json(own), manifest);
  auto state =
      nlohmann::json::from_cbor(broadcast_text(world, source, manifest)).get<named_state>();
  std::optional<buffer> scratch;
  size_t in_flight = 0;
  for (size_t index = 0; index < state.entries.size(); ++index) {
    const auto& entry = state.entries[index];
    if (wants)
      state.buffers.push_back(receiver.place(entry));
    for (size_t done = 0; done < entry.bytes; done += transfer_chunk_bytes) {
      const auto bytes = std::min(entry.bytes - done, transfer_chunk_bytes);
      if (in_flight + bytes > transfer_chunk_bytes) {
        await_peers(world);
        in_flight = 0;
      }
      if (!sends && !wants && !scratch)
        scratch = receiver.scratch(transfer_chunk_bytes);
      piece.data = sends ? own.buffers[index] : wants ? state.buffers.back() : *scratch;
      piece.data.type = data_type::opaque;
      piece.data = piece.data.slice(scratch ? in_flight : done, bytes);
      in_flight += bytes;
      const timed_as peers(activity::waiting);
      world.start(piece);
    }
  }
  await_peers(world);
  return wants ? state : named_state();
}

std::vector<std::string> gather_texts(communicator& world, const std::string& text) {
  const auto sizes = gather_numbers(world, std::ssize(text));
  std::vector<buffer> parts;
  for (int rank = 0; rank < world.size(); ++rank) {
    auto bytes = rank == world.rank() ? std::vector(text.begin(), text.end())
                                      : std::vector<char>(sizes[rank]);
    world.start_broadcast(parts.emplace_back(host_buffer(std::move(bytes))), rank);
  }
  await_peers(world);
  std::vector<std::string> texts;
  texts.reserve(parts.size());
  for (const auto& part : parts)
    texts.emplace_back(part.as<char>().begin(), part.as<char>().end());
  return texts;
}

void require_same_identity(communicator& world, int source, const std::string& identity) {
  const auto sums = gather_numbers(world, std::ssize(identity) << 32U | checksum_of(identity));
  for (int rank = 0; rank < world.size(); ++rank) {
    if (sums[rank] == sums[source])
      continue;
    const auto odd = broadcast_text(world, rank, identity);
    throw input_error("the workers differ: " +
                      describe_difference(odd, "on rank " + std::to_string(rank),
                                          broadcast_text(world, source, identity),
                                          "on rank " + std::to_string(source)) +
                      "; every node needs the same program and data");
  }
}

} // namespace troupe
