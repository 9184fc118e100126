#pragma once

#include "base/unique_fd.hpp"

#include <array>
#include <chrono>
#include <csignal>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace troupe {

/// The end to read, then the end to write. Throws `std::system_error`.
std::array<unique_fd, 2> make_pipe();

struct child_options {
  // Its descriptors 0 to 3. It gets no others.
  int input = -1; ///< -1 for /dev/null.
  int output = -1;
  int errors = -1;
  int fourth = -1;                              ///< -1 for none.
  std::map<std::string, std::string> variables; ///< On top of this process's.
  std::string folder;                           ///< Empty for this process's.
  bool own_session = true;
  bool tied = true; ///< Whether it is killed when the calling thread ends.
};

/// Starts a program, which is looked for in `PATH`, and returns its pid. If the program cannot be
/// run, the child says so and exits with status 127.
int start_process(std::vector<std::string> command, const child_options& options);

/// The fields of /proc/PID/stat that follow the program's name; none if the process is gone.
std::vector<std::string> process_stat(int pid);

/// Has the kernel kill the process group of `pid` once this process no longer holds the result.
std::array<unique_fd, 2> tie_group(int pid);

std::set<int> children_of_this_process();

/// Kills and reaps all children but `spared`, and in a subreaper all that descend from them.
void end_descendants(const std::set<int>& spared);

/// Takes one of `signals`, which are blocked. Returns false if `until` passes first.
bool await_signal(const sigset_t& signals,
                  std::optional<std::chrono::steady_clock::time_point> until, siginfo_t& taken);

} // namespace troupe
