#pragma once

#include "actors/state/status.hpp"
#include "net/comm/backend.hpp"

#include <string>
#include <vector>

namespace troupe {

/// What ranking needs to know of a worker.
struct candidate {
  worker_id worker = 0;
  std::string node;
  std::string address;
  std::vector<int> gpus;
};

/// A worker's place in a generation.
struct seat {
  worker_id worker = 0;
  int rank = -1;
  int world_size = 0;
  int node_rank = -1;
  int local_rank = -1;
  int local_world_size = 0;
  std::vector<int> node_gpus; ///< The sorted union of the group's GPUs on this worker's node.
  std::vector<int> own_gpus;  ///< The positions of this worker's GPUs in `node_gpus`.
};

/// Orders workers by node, then GPU, then id, and nodes by address, then name. Numbers compare as
/// numbers. The result is in the order of the ranks.
std::vector<seat> rank_workers(const std::vector<candidate>& workers);

/// Ranks workers in the order given. Nodes are ranked by their first workers.
std::vector<seat> seat_in_order(const std::vector<candidate>& workers);

/// The back end for workers with these seats, unless one is named.
backend default_backend(const std::vector<seat>& seats, bool cuda);

} // namespace troupe
