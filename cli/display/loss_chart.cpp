#include "cli/display/loss_chart.hpp"

#include "cli/display/progress.hpp"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>

namespace troupe {
namespace {

constexpr size_t axis_columns = 12;
constexpr long levels_in_a_row = 8;

/// For each column the mean of its steps' points or, if it has none, the line between them.
std::vector<double> chart_columns(const std::vector<loss_point>& points, size_t columns) {
  const auto first = static_cast<double>(points.front().step);
  const double span = static_cast<double>(points.back().step) - first;
  std::vector<double> values;
  size_t next = 0;
  for (size_t column = 1; column <= columns; ++column) {
    const double end = first + span * static_cast<double>(column) / static_cast<double>(columns);
    double mean = 0;
    double count = 0;
    for (; next < points.size() && static_cast<double>(points[next].step) <= end; ++next)
      mean += (points[next].loss.value() - mean) / ++count;
    const auto& before = points[next - 1];
    const auto& after = points[std::min(next, points.size() - 1)];
    const auto gap = static_cast<double>(std::max<int64_t>(after.step - before.step, 1));
    values.push_back(count > 0 ? mean
                               : std::lerp(before.loss.value(), after.loss.value(),
                                           (end - static_cast<double>(before.step)) / gap));
  }
  return values;
}

} // namespace

std::vector<std::string> loss_chart(const std::vector<loss_point>& points, size_t width,
                                    size_t rows, bool unicode) {
  static constexpr const char* blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  static constexpr const char* letters[] = {" ", "_", "_", ".", ".", ":", ":", "#", "#"};
  const auto values = chart_columns(points, std::max(width, axis_columns + 1) - axis_columns);
  const auto [low, high] = std::ranges::minmax(values);
  const bool logarithmic = low > 0 && high > 4 * low;
  const auto scaled = [=](double loss) { return logarithmic ? std::log(loss) : loss / 2; };
  const double range = scaled(high) - scaled(low);
  const auto top_level = static_cast<double>(static_cast<long>(rows) * levels_in_a_row - 1);

  std::vector<std::string> lines{fmt::format("LOSS, steps {} to {}{}", points.front().step,
                                             points.back().step, logarithmic ? ", log scale" : "")};
  for (size_t row = rows; row-- > 0;) {
    auto line = fmt::format("{:>11} ", row + 1 == rows ? loss_text(high)
                                       : row == 0      ? loss_text(low)
                                                       : "");
    for (const double value : values) {
      const long level =
          1 + (range > 0 ? std::lround((scaled(value) - scaled(low)) / range * top_level) : 0);
      const auto filled =
          std::clamp(level - static_cast<long>(row) * levels_in_a_row, 0L, levels_in_a_row);
      line += (unicode ? blocks : letters)[filled];
    }
    line.erase(line.find_last_not_of(' ') + 1);
    lines.push_back(std::move(line));
  }
  return lines;
}

} // namespace troupe
