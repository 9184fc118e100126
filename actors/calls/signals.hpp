#pragma once

#include "net/comm/backend.hpp"
#include "net/frame_link.hpp"
#include "troupe/remote_call.hpp"

#include <vector>

// What a driver and a group's worker tell each other, as the frames of a link of their own.
// `protocol_version` covers these too.

namespace troupe {

enum class signal_kind : uint32_t {
  // Work for the compute thread, in order. The frame's id is the call's; 0 wants no answer.
  assign,      ///< An `assignment`. The result is the id of the worker's program.
  build,       ///< A `remote_call` that names the worker class.
  call,        ///< A `remote_call`.
  member_call, ///< The same, but it starts only if the worker's process group has not ended.
  form,        ///< A `world_order`.
  leave,       ///< The number of a world.
  compile,     ///< A `graph_program`.
  execute,     ///< The number of a graph, and its packed input. The result is its outputs there.
  stop,        ///< Destroy the object, and exit.
  cancel,      ///< Not queued. Answered by `cancelled`, by `running` first, or not at all.
  end_graph,   ///< Not queued, and not answered. The id is the graph's number; the bytes say why.
  late_call,   ///< Not queued, and answered by `interrupted`. The bytes say why its process group
               ///< ended.
  returned,    ///< The result. The next four hold a message.
  threw,
  refused,     ///< No such function or wrong arguments, so nothing ran.
  interrupted, ///< Its process group ended under it, for a cause that lies elsewhere.
  cancelled,
  running,
  /// In both directions, and neither queued nor answered. The id is a process group's number; the
  /// bytes say why it ends.
  end_world,
  // All the rest: a worker's requests, whose id is that of its call, and the reply to each.
  checkpoint, ///< Goes with the next `report`. Also a reply to `checkpoint_wanted`.
  checkpoint_wanted,
  report,         ///< A `metric_map`.
  taken,          ///< The usual reply.
  report_refused, ///< The bytes say why.
};

/// A worker's answer to a piece of work.
struct call_outcome {
  signal_kind kind = signal_kind::returned;
  shared_bytes bytes;
};

/// The answer to a call on a process group that has ended.
inline call_outcome not_started(const std::string& why) {
  return {signal_kind::interrupted,
          share("it was not started, since its process group has ended: " + why)};
}

struct assignment {
  worker_ranks ranks;
  std::vector<int> devices; ///< Its GPUs, as CUDA numbers them in the worker.
  int threads = 1;

  static auto fields(auto& self) { return std::tie(self.ranks, self.devices, self.threads); }
};

struct world_order {
  uint64_t world = 0;
  std::string name; ///< Under which its members meet at the coordinator.
  worker_ranks ranks;
  backend kind = backend::shared_memory;
  int host_threads = 1; ///< Of all members at this worker's address.
  std::string master_address;
  int64_t timeout_ms = 0;

  static auto fields(auto& self) {
    return std::tie(self.world, self.name, self.ranks, self.kind, self.host_threads,
                    self.master_address, self.timeout_ms);
  }
};

template <class Value>
shared_bytes packed(const Value& value) {
  detail::packer out;
  detail::pack(out, value);
  return share(out.take());
}

template <class Value>
Value unpacked(std::string_view bytes) {
  detail::unpacker in(bytes);
  Value value{};
  detail::unpack(in, value);
  return value;
}

inline void send_signal(frame_link& link, signal_kind kind, uint64_t id, shared_bytes bytes = {}) {
  link.send(static_cast<uint32_t>(kind), id, std::move(bytes));
}

} // namespace troupe
