#include "cli/launch/line_filter.hpp"

#include <algorithm>

namespace troupe {

void line_filter::keep(std::string_view lines) {
  while (!lines.empty()) {
    const auto line = lines.substr(0, std::min(lines.find('\n'), lines.size() - 1) + 1);
    lines.remove_prefix(line.size());
    // In one write, so that the lines of two workers do not mix.
    if (std::ranges::any_of(texts_, [&](const auto& text) { return line.find(text) != line.npos; }))
      file_ << prefix_ + std::string(line) << std::flush;
  }
}

} // namespace troupe
