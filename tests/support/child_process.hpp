#pragma once

#include "base/unique_fd.hpp"

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace troupe::testing {

struct process_options {
  std::vector<std::string> argv;          ///< The first is the program's path.
  std::map<std::string, std::string> env; ///< Added to this program's, less its `TROUPE_` names.
  std::filesystem::path cwd;
  /// If not 0, all three streams are one pseudo-terminal of this width, and are read as `out`.
  int terminal_columns = 0;
  bool broken_output = false; ///< Standard output is a pipe that no one reads any more.
};

/// A process in a session of its own, whose output is collected as it comes. It is killed when
/// this is destroyed or the test program dies. A wait that fails throws, with all that it printed.
class child_process {
public:
  explicit child_process(const process_options& options);
  ~child_process();

  int pid() const { return pid_; }
  void signal(int number) const;

  /// Writes to its standard input. On a terminal, "\x03" is Ctrl-C and "\x04" is Ctrl-D.
  void type(std::string_view text) const;
  void close_input();

  /// The next line of standard output that holds `text`; the lines up to it are not seen again.
  /// A carriage return ends a line too.
  std::string wait_for_line(std::string_view text);

  /// Its exit status, or 128 plus the signal that ended it.
  int wait();
  bool has_exited() const;

  std::string out() const;
  std::string err() const;

  /// The command and its output, for a failure's message.
  std::string transcript() const;

private:
  void collect(const std::stop_token& stop);

  std::string command_;
  int pid_ = -1;
  unique_fd input_;
  unique_fd streams_[2];
  size_t lines_seen_to_ = 0;
  mutable std::mutex mutex_;
  std::string printed_[2];
  std::optional<int> status_;
  std::jthread thread_;
};

} // namespace troupe::testing
