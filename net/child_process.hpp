#pragma once

#include "net/unique_fd.hpp"

#include <array>
#include <chrono>
#include <csignal>
#include <map>
#include <optional>
#include <set>
#include <vector>

// Children that must not outlive this process.

namespace troupe {

/// The end to read, then the end to write. Throws `std::system_error`.
std::array<unique_fd, 2> make_pipe();

/// What a child gets as its descriptors 0 to 3. It gets no others.
struct child_streams {
  int input = -1; ///< -1 for /dev/null.
  int output = -1;
  int errors = -1;
  int fourth = -1; ///< -1 for none.
};

/// Starts `command`, whose first word is a path, in a session of its own and with `variables` on
/// top of this process's. It is killed when the calling thread ends. Returns its pid, or throws.
int fork_tied_child(std::vector<std::string> command,
                    const std::map<std::string, std::string>& variables,
                    const child_streams& streams);

/// Has the kernel kill the process group of `pid` once this process no longer holds the result.
std::array<unique_fd, 2> tie_group(int pid);

std::set<int> children_of_this_process();

/// Kills and reaps all children but `spared`, and in a subreaper all that descend from them.
void end_descendants(const std::set<int>& spared);

/// Takes one of `signals`, which are blocked. Returns false if `until` passes first.
bool await_signal(const sigset_t& signals,
                  std::optional<std::chrono::steady_clock::time_point> until, siginfo_t& taken);

} // namespace troupe
