#pragma once

#include "tests/support/child_process.hpp"
#include "tests/support/event_follower.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/temp_dir.hpp"

#include <memory>

namespace troupe::testing {

/// The words after `troupe` on a command line.
using arguments = std::vector<std::string>;

/// How a command ended.
struct command_result {
  int status = 0;
  std::string out;
  std::string err;
};

/// A folder, with a private `TROUPE_HOME` in it, in which to run the real `troupe` command. It
/// starts with no process; after `start_supervisor`, every command names that supervisor.
/// The last one to be destroyed kills whatever this program's children left running.
class test_cluster {
public:
  test_cluster();
  ~test_cluster();

  /// Runs `troupe supervisor` on port 0 with `more` options, and returns when it listens.
  child_process& start_supervisor(const arguments& more = {});

  /// Runs `troupe agent --name NAME` with `more` options, and returns when it has joined.
  child_process& start_agent(const std::string& name, const arguments& more = {});

  /// How `start` would run a command, for a test that needs something else, such as a terminal.
  process_options options_for(const arguments& words) const;

  /// Starts a command, which is killed with the cluster if it still runs then.
  child_process& start(const arguments& words) { return start_with(options_for(words)); }
  child_process& start_with(const process_options& options);

  /// Runs a command to its end, with `input` as its standard input.
  command_result run(const arguments& words, std::string_view input = "") const;

  /// Runs a command that must succeed, and returns its output without the last line break.
  std::string must_run(const arguments& words) const;

  /// What `status --json` prints, for the cluster or for one job.
  json status() const;
  json status(const std::string& job) const;

  temp_dir folder;                        ///< The commands' working directory.
  std::map<std::string, std::string> env; ///< Set for every command.
  arguments wrapper;   ///< The program, if any, that every command is run through.
  std::string address; ///< The supervisor's HOST:PORT, once it is started.

private:
  std::vector<std::unique_ptr<child_process>> processes_;
};

} // namespace troupe::testing
