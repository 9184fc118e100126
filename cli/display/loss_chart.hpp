#pragma once

#include "actors/state/status.hpp"

#include <string>
#include <vector>

namespace troupe {

/// A heading and `rows` lines, none wider than `width`. `points` must not be empty. Without
/// `unicode` it is drawn in ASCII.
std::vector<std::string> loss_chart(const std::vector<loss_point>& points, size_t width,
                                    size_t rows, bool unicode);

} // namespace troupe
