#pragma once

#include "base/unique_fd.hpp"

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace troupe {

struct process_spec {
  std::vector<std::string> command; ///< The program's path, then its arguments. No shell is used.
  std::map<std::string, std::string> environment; ///< On top of this process's.
  std::string refusal; ///< If set, nothing is started, and this is why the child could not be.
  std::string folder;  ///< Empty for this process's.
};

struct process_end {
  enum class kind { succeeded, failed, killed };

  kind how = kind::killed; ///< One that could not be started has failed.
  std::string cause;       ///< Such as "exited with status 3".
};

/// Starts child processes, collects what they print, and reaps them.
///
/// Each child leads a session of its own, which is killed with it. The kernel kills the children
/// and their process groups when this process dies, however it dies.
class process_keeper {
public:
  using child_id = int64_t;

  /// Both run on the keeper's thread.
  struct callbacks {
    /// There is output to take, where there was none.
    std::function<void(child_id)> has_output;
    /// `output` is what had not been taken.
    std::function<void(child_id, const process_end&, const std::string& output)> exited;
  };

  explicit process_keeper(callbacks tell);

  /// Kills and reaps all children, and tells nobody.
  ~process_keeper();

  child_id start(process_spec spec);
  void kill(child_id id);

  /// What a child has printed since the last call. Past 512 KiB, the oldest of it is dropped.
  std::string take_output(child_id id);

private:
  struct child {
    process_spec spec;
    int pid = 0; ///< 0 until the keeper's thread has started it.
    unique_fd exit_signal;
    unique_fd pipe;
    std::array<unique_fd, 2> tie;
    bool doomed = false;
    bool killed = false;
    std::string output;
    std::string last_words;
  };

  void run(const std::stop_token& stop);
  void wake() const;
  std::optional<process_end> tend(child_id id, child& each, bool readable);
  static bool read_output(child& from);

  callbacks tell_;
  unique_fd doorbell_;
  std::mutex mutex_;
  std::map<child_id, child> children_;
  child_id last_id_ = 0;
  int64_t known_memory_kills_ = 0;
  std::jthread thread_;
};

} // namespace troupe
