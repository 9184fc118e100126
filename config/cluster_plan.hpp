#pragma once

#include "config/cluster_settings.hpp"
#include "config/key_table.hpp"

#include <filesystem>
#include <string>
#include <vector>

namespace troupe {

/// Where and how `up` starts one process. `[hosts]` gives the defaults of all but `host`.
struct host_plan {
  std::string host;         ///< As ssh takes it.
  setting ssh;              ///< The ssh command with its options; empty for plain `ssh`.
  std::string troupe;       ///< The program on that host; empty for the path that it has here.
  std::string home;         ///< `TROUPE_HOME` on that host; empty for its default.
  std::vector<setting> env; ///< Each holds words of the form NAME=VALUE; a later one wins.
};

/// A `[node.NAME]` section.
struct node_plan {
  std::string name;
  host_plan place;
  std::vector<std::string> agent_options; ///< As words for the `agent` command.
};

/// All that a `--config-file` says: the settings of every process, and what `up` starts.
struct cluster_plan {
  cluster_settings settings;
  host_plan supervisor; ///< Its host is empty if that is the one in `supervisor.address`.
  setting listen;       ///< Empty to listen on `supervisor.address`.
  std::string state;
  std::vector<node_plan> nodes; ///< In the order of the file.
  std::string text;             ///< The file, as UTF-8.
};

/// Reads and checks a cluster file. Throws `input_error`.
cluster_plan read_cluster_plan(const std::filesystem::path& file);

} // namespace troupe
