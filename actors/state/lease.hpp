#pragma once

#include "actors/state/status.hpp"

#include <string>
#include <vector>

namespace troupe {

/// What is fixed when a worker's process starts. A warm worker serves only its own kind.
struct worker_kind {
  std::string program; ///< Empty for the built-in one.
  bool cuda = false;
  /// NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
  bool own_host_id = false;
  job_id group = 0;              ///< The worker group that it serves for all its life, if any.
  std::vector<int> visible_gpus; ///< Empty for all of its node's.

  bool operator==(const worker_kind&) const = default;
};

/// A worker lent to a job or a group, with what is reserved for it. A worker that has used a GPU
/// keeps `gpus` and `device` while it is idle, since its CUDA context lives there.
struct lease {
  worker_id worker = 0;
  worker_kind kind;
  std::string node;
  std::string address;
  std::vector<int> gpus;
  int device = -1;     ///< The position of its first GPU among those it sees; -1 without one.
  milli gpu_share = 0; ///< Reserved of each of `gpus`; 0 if it only shares them.
  milli cpus = 0;      ///< Reserved.
  milli node_cpus = 0; ///< All that its node has.
  std::map<std::string, milli> resources; ///< Reserved.

  bool operator==(const lease&) const = default;
};

/// Kills workers and frees what they reserve, and asks for others before anyone else can. It
/// withdraws an earlier request that still waits.
struct group_change {
  job_id group = 0;
  int64_t request = 0;
  std::vector<worker_id> release;
  int add = 0;
  bool last = false;              ///< The group ends.
  std::vector<std::string> avoid; ///< Nodes on which it is to get no more workers.
};

} // namespace troupe
