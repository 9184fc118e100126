#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// What `up` and `down` write to the standard input of `troupe daemon` on a host, and its answer.

namespace troupe {

/// Names a daemon: a supervisor or an agent that runs in the background. To stop one, the first
/// three fields are enough.
struct daemon_order {
  std::string cluster; ///< The supervisor's HOST:PORT.
  std::string name;    ///< `supervisor` or `node-NAME`.
  std::string home;    ///< Empty for the host's own `TROUPE_HOME`.
  std::string key;
  std::string config;             ///< The cluster file's text.
  std::vector<std::string> words; ///< What follows `troupe`.
  std::vector<std::string> env;   ///< NAME=VALUE
  std::string ready;              ///< How the line starts that the daemon prints once it serves.
  int64_t patience_ms = 0;        ///< For that line.
};

std::string encode(const daemon_order& order);

/// Throws `input_error` for anything but what `encode` makes in this version.
daemon_order decode_order(std::string_view bytes);

enum class daemon_state {
  started,
  running, ///< It had been started before.
  waiting, ///< It was started, and does not serve yet.
  stopped,
  killed,
  absent,
  unsaved, ///< It has stopped, and that has lost steps.
  failed
};

struct daemon_answer {
  daemon_state state = daemon_state::failed;
  std::string problem;
  std::string log_file;
  std::string log; ///< Its latest lines.
};

std::string encode(const daemon_answer& answer);

/// Finds the answer among whatever a login prints. Throws `input_error` if there is none.
daemon_answer decode_answer(std::string_view bytes);

} // namespace troupe
