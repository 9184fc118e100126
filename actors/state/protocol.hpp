#pragma once

#include "actors/state/ranking.hpp"
#include "actors/state/status.hpp"
#include "model/mesh_seat.hpp"
#include "model/state_share.hpp"
#include "net/comm/backend.hpp"

#include <cstdint>
#include <string>

// What a job and its workers tell each other about membership. A connection can break and lose
// messages, so every order can be given twice, and a report always holds the worker's whole state.

namespace troupe {

/// The step of a worker that holds no training state, which is not the same as step 0.
inline constexpr int64_t no_step = -1;

/// What a worker is doing.
enum class stage {
  idle,
  preparing,
  loading, ///< Reading a checkpoint.
  parked,  ///< Prepared, and in no generation.
  forming,
  training,
  finished, ///< Past the last step and the evaluation.
  broken,   ///< Its communicator or its model has failed, and it waits for the fence.
  fenced,
  parking,
  releasing,
};

/// Checksums of what must be the same on all workers of a job.
struct fingerprint {
  uint32_t program = 0;
  uint32_t model_and_data = 0;

  bool operator==(const fingerprint&) const = default;
};

enum class failure_kind {
  exception, ///< Another worker may well do better.
  bad_input, ///< An `input_error`.
  fatal,     ///< Such as a loss that has diverged.
};

struct member_report {
  job_id job = 0;
  worker_id worker = 0;
  int64_t generation = 0; ///< The latest that it has heard of.
  stage at = stage::idle;
  int64_t step = no_step; ///< Exact while it is parked.
  std::string problem;    ///< How communication failed in this generation.
  int suspect = -1;       ///< The rank that it could not reach.
  std::string failure;    ///< An exception from the model, the data or the settings.
  failure_kind failed_by = failure_kind::exception;
  fingerprint has;             ///< Once it is prepared.
  std::string identity;        ///< What `has.model_and_data` sums up, until its first generation.
  int part = no_part;          ///< Of a split model: the one that it was given, for good.
  bool wants_briefing = false; ///< In a Python job, as is the next.
  bool leads = false;
  holding held; ///< Exact while it is parked.
};

/// What tells a worker that is slow from one that is stuck.
struct pace {
  bool waits = false;     ///< For its peers.
  bool moves = false;     ///< It has moved bytes since its last report, or is copying its state.
  bool warms_up = true;   ///< It is in its first steps, which may compile the model.
  bool evaluates = false; ///< It is past the last step.
};

enum class order_kind { prepare, fence, abort, load, save, release };

/// What the parts of one file have in common.
struct save_id {
  int64_t generation = 0;
  int64_t step = 0;
  bool at_rest = false; ///< The job has chosen the savers, between two generations.
  int64_t round = 0;    ///< Tells it from others of that step.

  auto operator<=>(const save_id&) const = default;
};

struct order {
  job_id job = 0;
  order_kind kind = order_kind::fence;
  int64_t generation = 0;
  int64_t logged_step = 0; ///< The job has written the events of the steps up to this one.
  /// To load, or to save at rest. Any other order to save is for the next step that allows it.
  state_share share;
  save_id save;
};

/// Starts a generation.
struct form_order {
  job_id job = 0;
  int64_t generation = 0;
  seat place;
  int host_workers = 1; ///< Members at this worker's address, which compete for its cores.
  backend kind = backend::shared_memory;
  int source = 0;
  int64_t step = 0;        ///< The source's.
  bool transfer = true;    ///< False if all members hold that step.
  bool train = true;       ///< False if it only hands over the state of a worker that is leaving.
  int64_t logged_step = 0; ///< As in `order`.
  mesh_seat mesh;          ///< For a job whose model is split.
  std::vector<int> node_starts; ///< Each node's first rank, if some have several and use TCP.
  /// If the links are to be checked first, the first rank of each unit; see `check_links`.
  std::vector<int> link_check;
  link_settings links;
  worker_id thrower = 0; ///< The latest of the job's workers that has reported an exception.
  bool leaving = false;  ///< It is only there to hand over what it holds.
};

} // namespace troupe
