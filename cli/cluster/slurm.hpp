#pragma once

#include "actors/state/status.hpp"

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What Slurm's variables say about a task of `srun`.

namespace troupe {

struct slurm_task {
  std::string step; ///< Names this run of this step, and no other.
  int task = 0;     ///< 0 leads.
  int tasks = 1;
  int node = 0; ///< Its place in `nodes`.
  std::vector<std::string> nodes;
  int local_task = 0;
  int local_tasks = 1;
  std::optional<milli> cpus; ///< Its share of the node's, if Slurm tells.
  bool has_gpus = false;     ///< Whether Slurm, or the user, has given it any.

  /// The name of its agent.
  std::string agent_name() const;
};

/// Gives the value of an environment variable, or null.
using variable_lookup = std::function<const char*(const char*)>;

/// None outside a step of `srun`: in a batch script, or in an interactive shell. Throws
/// `input_error` for variables that make no sense.
std::optional<slurm_task> read_slurm_task(const variable_lookup& lookup);

/// The names in a list such as `lx[15,32-33],rack[0-1]_n[008-011]`. Throws `input_error`.
std::vector<std::string> expand_node_list(std::string_view list);

/// Deals out GPUs among the tasks of a node, given the ids that each can see: each GPU goes to one
/// task that sees it, as evenly as may be.
std::vector<std::vector<std::string>> deal_gpus(const std::vector<std::vector<std::string>>& seen);

} // namespace troupe
