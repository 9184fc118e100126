#pragma once

#include "troupe/remote_call.hpp"

#include <ATen/core/Tensor.h>

#include <vector>

// One worker's share of a compiled graph. Values lie in numbered slots, of which 0 is the input.

namespace troupe {

struct graph_seat {
  std::string world;
  int rank = 0;
  int size = 0;
  std::string backend;

  static auto fields(auto& self) {
    return std::tie(self.world, self.rank, self.size, self.backend);
  }
};

/// A step's arguments are its pieces, end to end: packed bytes, or the value in a slot.
struct graph_piece {
  std::string bytes;
  int slot = -1;

  static auto fields(auto& self) { return std::tie(self.bytes, self.slot); }
};

/// It receives, calls, and starts to send. An edge is a seat in a world of two.
struct graph_step {
  std::vector<std::pair<int, int>> receives; ///< Seats, each with the slot that it fills.
  std::string name;
  std::string function;
  std::vector<graph_piece> arguments;
  int partners = -1; ///< The seat for its collectives.
  int slot = 0;
  std::vector<int> sends; ///< Seats.

  static auto fields(auto& self) {
    return std::tie(self.receives, self.name, self.function, self.arguments, self.partners,
                    self.slot, self.sends);
  }
};

struct graph_program {
  uint64_t graph = 0;
  std::vector<graph_seat> seats;
  std::vector<graph_step> steps;
  int slots = 1;
  std::vector<int> outputs; ///< Slots.
  int host_threads = 1;     ///< Of all the graph's workers at this one's address.
  int64_t timeout_ms = 0;

  static auto fields(auto& self) {
    return std::tie(self.graph, self.seats, self.steps, self.slots, self.outputs, self.host_threads,
                    self.timeout_ms);
  }
};

/// Values that are packed with their tensors set aside.
struct loose_value {
  std::string bytes;
  std::vector<at::Tensor> tensors;

  void append(const loose_value& more) {
    bytes += more.bytes;
    tensors.insert(tensors.end(), more.tensors.begin(), more.tensors.end());
  }

  static auto fields(auto& self) { return std::tie(self.bytes, self.tensors); }
};

/// The graph's number and its packed input, from the bytes of an `execute`.
inline std::pair<uint64_t, std::string_view> read_execution(std::string_view bytes) {
  detail::unpacker in(bytes);
  in.list(2);
  const auto graph = in.natural(UINT64_MAX);
  return {graph, in.text()};
}

/// What goes before `count` values to make a list of them.
inline std::string list_opening(size_t count) {
  detail::packer out;
  out.list(count);
  return out.take();
}

} // namespace troupe
