#pragma once

#include "base/unique_fd.hpp"
#include "cli/launch/environment.hpp"

#include <memory>

namespace troupe {

/// What a framework needs besides torchrun's variables.
struct script_back_end {
  /// Whether each of several workers listens on a port that all must know.
  bool needs_worker_ports = false;

  /// Serves on the master's port while the result lives. If null, rank 0 gets that port.
  std::shared_ptr<void> (*serve)(unique_fd listener, const script_prepare&) = nullptr;

  variables (*environment)(const attempt_facts&, const seat&) = nullptr;
};

const script_back_end& back_end_named(const std::string& name);

} // namespace troupe
