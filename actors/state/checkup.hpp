#pragma once

#include <cstdint>
#include <string>
#include <vector>

// What `doctor` asks of a node, and what comes back.

namespace troupe {

/// Makes a worker program check itself and end. It holds the CUDA module's path, or nothing.
inline constexpr const char* checkup_variable = "TROUPE_CHECKUP";

/// Starts each line of its answer, which goes on with a verdict's digit, the check, a blank and the
/// detail.
inline constexpr std::string_view checkup_mark = "troupe-checkup ";

/// The result of one of `doctor`'s checks.
struct finding {
  enum class verdict { ok, warning, failed };

  std::string check;
  verdict result = verdict::ok;
  std::string detail; ///< What was found and, unless all is well, how to mend it.
  std::string node;   ///< Empty for the machine that asks.
};

struct node_port {
  std::string node;
  std::string address;
  uint16_t port = 0;
};

/// From `doctor`, through the supervisor, to one agent.
struct node_checkup {
  enum class kind {
    inspect, ///< Check the node itself.
    listen,  ///< Open a port for a short while.
    reach,   ///< Connect to the `peers`.
  };

  std::string node;
  kind what = kind::inspect;
  std::vector<node_port> peers;
};

struct node_findings {
  std::vector<finding> findings;
  uint16_t port = 0;
};

} // namespace troupe
