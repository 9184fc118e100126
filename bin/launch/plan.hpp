#pragma once

#include "bin/command.hpp"

#include <array>
#include <chrono>
#include <filesystem>
#include <set>

namespace troupe {

enum class script_backend { torch, tensorflow };

/// Where one of a worker's two streams goes.
struct stream_route {
  bool to_file = false;
  bool shown = true; ///< With a prefix, if it goes to a file too.
};

/// All that `launch` was asked to do, checked.
struct launch_plan {
  std::vector<std::string> command;         ///< Its first word is a path.
  std::vector<std::string> standby_command; ///< Empty without `--standby`.
  script_backend backend = script_backend::torch;
  int workers = 1;
  int max_restarts = 0;
  std::chrono::milliseconds grace = std::chrono::seconds(30);

  std::string master_address = "127.0.0.1";
  uint16_t master_port = 0; ///< 0 for a free one in each attempt.
  std::string run_id = "none";
  std::string role = "default";

  std::string signal_names = "SIGTERM,SIGINT,SIGHUP,SIGQUIT";
  std::set<int> ending_signals;

  std::filesystem::path log_folder;                ///< Empty for a temporary one.
  std::vector<std::array<stream_route, 2>> routes; ///< By local rank: stdout, then stderr.
};

/// Throws `input_error`.
launch_plan plan_launch(const invocation& given);

} // namespace troupe
