#pragma once

#include "config/key_table.hpp"

#include <chrono>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace troupe {

/// A checked key of `[middleman]`, `[scheduler]` or `[logger]`, to be handed to CAF.
struct caf_option {
  /// What CAF calls an atom: a word of ten characters at most.
  struct word {
    std::string text;
  };

  std::string key;
  std::variant<int64_t, std::string, word> value;
};

/// What a `--config-file` says.
struct cluster_settings {
  std::string supervisor; ///< `supervisor.address`, as HOST:PORT; empty if not given.
  std::string metrics;    ///< `supervisor.metrics`, as HOST:PORT; empty for none.
  /// `middleman.heartbeat-interval`: how often the supervisor asks for a sign of life.
  std::chrono::milliseconds heartbeat_interval = std::chrono::milliseconds(500);
  /// `middleman.connection-timeout`: a peer that gives none for this long is silent.
  std::chrono::milliseconds connection_timeout = std::chrono::seconds(10);
  bool encrypts = true; ///< `network.encrypt`: whether tensors between CPU nodes are encrypted.
  std::vector<caf_option> caf; ///< The other keys of CAF's sections.
};

/// `PORT`, which is on loopback, or `HOST:PORT`, as the latter. Throws `input_error`.
std::string as_metrics_address(const setting& given);

/// Checks and converts settings, among which may be the keys of `more`. Throws `input_error`.
cluster_settings parse_cluster(const setting_list& settings, std::vector<key_rule> more = {});

} // namespace troupe
