#pragma once

#include "actors/state/status.hpp"

#include <optional>
#include <string>

// What is wrong with a job, and the command that mends it.

namespace troupe {

/// How the reader would have to type a command for it to work.
struct command_style {
  std::string before = "troupe "; ///< Empty in a console.
  std::string after;              ///< Names the supervisor, where that is needed.
  std::string supervisor;         ///< HOST:PORT

  std::string operator()(const std::string& words) const { return before + words + after; }
};

struct remedy {
  std::string command;
  std::string effect;
};

/// `training`, `paused: REASON`, or `training, but no step for 12 s: REASON`.
std::string state_sentence(const job_status& job);

/// None if the job is well, or must only be waited for.
std::optional<remedy> remedy_for(const job_status& job, const command_style& typed);

/// For each of a job's members, a word or two if it needs attention, such as `slow 2.4x`.
struct member_flag {
  std::string text;
  bool is_slow = false;
};
std::vector<member_flag> member_flags(const job_status& job);

/// `rank 2 on node b is 2.4 times slower than the others`, or nothing.
std::string slowness_sentence(const job_status& job);

/// `98.2% of 3 min 20 s`, or nothing before the job has trained.
std::string useful_share_text(const job_history& history);

} // namespace troupe
