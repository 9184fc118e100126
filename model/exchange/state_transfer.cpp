#include "model/exchange/state_transfer.hpp"

#include "base/step_meter.hpp"
#include "config/difference.hpp"
#include "model/files/file_part.hpp"

#include <nlohmann/json.hpp>

#include <bitset>

namespace troupe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(safetensors_entry, name, type, shape, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(named_state, metadata, entries, common, digests)

namespace {

/// The most that is in flight, and so all that a transfer costs on a GPU.
constexpr size_t transfer_chunk_bytes = size_t{32} << 20;

/// Holders take turns to send this much.
constexpr size_t turn_bytes = size_t{8} << 20;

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

/// For each entry of `state`, whether any of those that want it lacks it.
std::vector<int64_t> find_lacking(communicator& world, const named_state& state, bool wants,
                                  const state_receiver& receiver) {
  std::vector<int64_t> lacking(state.entries.size(), 1);
  if (state.digests.empty())
    return lacking;
  for (size_t index = 0; index < state.digests.size(); ++index)
    if (!wants ||
        (receiver.digest && receiver.digest(state.entries[index]) == state.digests[index]))
      lacking[index] = 0;
  const auto sums = host_buffer(std::move(lacking), data_type::int64);
  world.start_all_reduce(sums);
  await_peers(world);
  return {sums.as<int64_t>().begin(), sums.as<int64_t>().end()};
}

buffer bytes_of(buffer data, size_t first, size_t length) {
  data.type = data_type::opaque;
  return data.slice(first, length);
}

} // namespace

void move_bytes(communicator& world, const std::vector<byte_move>& moves,
                const scratch_maker& scratch) {
  const timed_as peers(activity::waiting);
  std::optional<buffer> room;
  size_t in_flight = 0;
  for (const auto& [root, receivers, size, data] : moves) {
    const bool takes_part = root == world.rank() || std::ranges::count(receivers, world.rank()) > 0;
    collective piece{.kind = collective_kind::broadcast, .root = root};
    // Otherwise all pass the bytes on, which spares the root's link.
    if (2 * std::ssize(receivers) <= world.size() && std::ssize(receivers) + 1 < world.size())
      piece.receivers = receivers;
    for (size_t done = 0; done < size; done += transfer_chunk_bytes) {
      const auto bytes = std::min(size - done, transfer_chunk_bytes);
      if (in_flight + bytes > transfer_chunk_bytes) {
        world.wait();
        in_flight = 0;
      }
      if (!takes_part && !room)
        room = scratch(transfer_chunk_bytes);
      piece.data = takes_part ? bytes_of(data, done, bytes) : bytes_of(*room, in_flight, bytes);
      in_flight += bytes;
      world.start(piece);
    }
  }
  world.wait();
}

text_map transfer_state(communicator& world, int source, const named_state& own,
                        const state_receiver& receiver) {
  constexpr int64_t wanted = -1;
  const bool wants = receiver.place && world.rank() != source;
  const auto offered = own.common == 0 ? 0 : int64_t{1} + layout_of(own.entries, own.common);
  const auto wishes = gather_numbers(world, wants ? wanted : offered);
  std::vector<int> receivers;
  std::vector<int> senders;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (wishes[rank] == wanted)
      receivers.push_back(rank);
    else if (wishes[rank] == wishes[source])
      senders.push_back(rank);
  }
  if (receivers.empty())
    return {};

  std::string manifest;
  if (world.rank() == source)
    nlohmann::json::to_cbor(nlohmann::json(own), manifest);
  const auto state =
      nlohmann::json::from_cbor(broadcast_text(world, source, manifest)).get<named_state>();
  const auto lacking = find_lacking(world, state, wants, receiver);
  std::vector<byte_move> moves;
  size_t passed = 0;
  for (size_t index = 0; index < state.entries.size(); ++index) {
    const auto& entry = state.entries[index];
    if (lacking[index] == 0)
      continue;
    const auto place = wants ? receiver.place(entry) : buffer();
    for (size_t done = 0; done < entry.bytes; done += turn_bytes) {
      const int root =
          index < state.common ? senders[passed / turn_bytes % senders.size()] : source;
      auto& move = moves.emplace_back(root, receivers, std::min(entry.bytes - done, turn_bytes));
      if (wants || root == world.rank())
        move.data = bytes_of(wants ? place : own.buffers[index], done, move.bytes);
      passed += move.bytes;
    }
  }
  move_bytes(world, moves, receiver.scratch);
  return wants ? state.metadata : text_map();
}

// A thousand members would take long to broadcast one after the other.
std::vector<hand> gather_hands(communicator& world, const hand& own) {
  struct packed {
    int32_t node = 0;
    int32_t leaving = 0;
    std::bitset<slice_count> held;
  };
  packed mine{own.node, own.leaving ? 1 : 0};
  for (const auto slice : own.held)
    mine.held.set(slice);
  const auto table = host_buffer(std::vector(world.size(), mine));
  world.start({collective_kind::all_gather, table});
  await_peers(world);
  std::vector<hand> hands;
  for (const auto& [node, leaving, held] : table.as<packed>()) {
    hands.push_back({node, leaving != 0});
    for (uint16_t slice = 0; slice < slice_count; ++slice)
      if (held[slice])
        hands.back().held.push_back(slice);
  }
  return hands;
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
