#pragma once

#include "cli/display/diagnosis.hpp"

#include <string>
#include <vector>

namespace troupe {

enum class tone { plain, strong, faint, warning, alarm };

/// One line of printable text.
struct frame_row {
  std::string text;
  tone shown = tone::plain;

  bool operator==(const frame_row&) const = default;
};

/// All that `watch` shows.
struct watch_scene {
  cluster_status cluster;
  job_id job = 0;      ///< The one to show, if the cluster has it.
  std::string trouble; ///< Why `cluster` is out of date, if it is.
  command_style typed;
  bool unicode = false;
  bool takes_keys = false; ///< Then the last row names them.
};

/// At most `height` rows that fit in `width`. What does not fit goes by how much it matters.
std::vector<frame_row> watch_frame(const watch_scene& scene, size_t width, size_t height);

} // namespace troupe
