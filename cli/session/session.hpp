#pragma once

#include "cli/display/diagnosis.hpp"
#include "cli/display/screen.hpp"
#include "cli/session/command.hpp"
#include "cli/session/connection.hpp"
#include "cli/session/interrupts.hpp"
#include "cli/session/job_follower.hpp"

#include <map>
#include <memory>

namespace troupe {

/// What a console keeps from one command to the next.
struct console_state {
  /// Goes on with the `successor` of `cluster`, if there is one.
  void move_to(std::shared_ptr<connection> successor, screen& out);

  std::shared_ptr<connection> cluster;
  bool interactive = false;
  std::map<job_id, std::unique_ptr<job_follower>> followers;
  std::mutex in_use; ///< Held for the length of a command, and by any other thread.
};

/// What every command works with.
struct session {
  /// The console's cluster; else the one that the command names; else the only live one.
  std::shared_ptr<connection> connect(const invocation& given);

  /// How a command for `cluster` is typed: in this console, or in a shell like this one.
  command_style style_for(const connection& cluster) const;

  /// The job that the command names; else the only one that runs, or the only one at all.
  job_id choose_job(connection& cluster, const invocation& given) const;

  /// What already prints this job's events in the console, if anything does.
  job_follower* follower_of(job_id job) const;

  /// Leaves a job that was just submitted to the console. One that reads a script waits until the
  /// job has started. Returns the command's exit status.
  int keep_following(job_id job, std::unique_ptr<job_follower> follower);

  /// The default of `job.program`: a user's program that acts as the command; else empty.
  std::string program;
  screen out;
  interrupts signals;
  console_state* console = nullptr; ///< Set for commands that are given to a console.
};

/// The optional operand that `choose_job` reads.
parameter job_operand();

} // namespace troupe
