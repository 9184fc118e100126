#include "cli/display/progress.hpp"

#include "base/text.hpp"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>

namespace troupe {
namespace {

std::string rate_text(double rate) {
  if (rate < 10)
    return fmt::format("{:.2g}", rate);
  auto digits = fmt::format("{:.0f}", rate);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3)
    digits.insert(static_cast<size_t>(at), ",");
  return digits;
}

std::string three_digits(double number) {
  return fmt::format("{:.{}f}", number, number < 9.995 ? 2 : number < 99.95 ? 1 : 0);
}

bool has_length(const job_progress& progress) {
  return progress.total_steps > 0 && progress.total_steps != endless_steps;
}

std::vector<std::string> figures_of(const job_progress& progress) {
  std::vector<std::string> figures{"step " + step_text(progress)};
  // A resumed job has a step before it has a loss.
  if (progress.step > 0 && (progress.loss.value() != 0 || progress.steps_per_second.value() > 0))
    figures.push_back("loss " + loss_text(progress.loss.value()));
  if (const double rate = progress.samples_per_second.value(); rate > 0 && std::isfinite(rate))
    figures.push_back(rate_text(rate) + " samples/s");
  else if (const double steps = progress.steps_per_second.value(); steps > 0 && rate == 0)
    figures.push_back(fmt::format("{:.2f} steps/s", steps));
  const auto left = static_cast<double>(progress.total_steps - progress.step);
  if (const double rate = progress.steps_per_second.value();
      rate > 0 && left > 0 && has_length(progress))
    figures.push_back(time_text(left / rate) + " left");
  return figures;
}

std::string spaced(const std::vector<std::string>& figures) {
  return fmt::format("{}", fmt::join(figures, "  "));
}

} // namespace

std::string time_text(double seconds) {
  constexpr double day = 86'400;
  if (seconds >= 1000 * day)
    return "years";
  if (seconds >= 3 * day)
    return fmt::format("{:.1f} days", seconds / day);
  return format_duration(std::chrono::seconds(static_cast<int64_t>(std::ceil(seconds))));
}

std::string step_time_text(double seconds) {
  return seconds < 0.9995 ? three_digits(seconds * 1000) + " ms" : three_digits(seconds) + " s";
}

std::string bytes_text(int64_t bytes) {
  const double megabytes = static_cast<double>(bytes) / 1e6;
  return megabytes < 999.5 ? three_digits(megabytes) + " MB"
                           : three_digits(megabytes / 1000) + " GB";
}

std::string step_text(const job_progress& progress) {
  return has_length(progress) ? fmt::format("{}/{}", progress.step, progress.total_steps)
                              : std::to_string(progress.step);
}

std::string reason_line(const job_status& job) {
  return job.is_script ? job.reason.substr(0, job.reason.find('\n')) : job.reason;
}

std::string loss_text(double loss) {
  const bool ordinary = std::abs(loss) >= 0.001 && std::abs(loss) < 1000;
  return ordinary ? fmt::format("{:.4f}", loss) : fmt::format("{:.4g}", loss);
}

std::string progress_line(const job_progress& progress) {
  return spaced(figures_of(progress));
}

std::string progress_bar(const job_progress& progress, size_t width) {
  auto figures = figures_of(progress);
  std::string bar;
  if (has_length(progress)) {
    const double done = std::clamp(
        static_cast<double>(progress.step) / static_cast<double>(progress.total_steps), 0.0, 1.0);
    // Its length depends on the width alone, so that it does not jump as the figures change.
    constexpr size_t room_for_figures = 68;
    const size_t cells = std::min<size_t>(40, width - std::min(width, room_for_figures));
    const std::string filled(static_cast<size_t>(done * static_cast<double>(cells)), '#');
    bar = fmt::format("{:3}%  ", static_cast<int>(done * 100));
    if (cells >= 8)
      bar.insert(0, fmt::format("[{:.<{}}] ", filled, cells));
  }
  // The step says much the same as the bar, so it is the first to go; then the rate.
  const auto too_wide = [&] { return bar.size() + spaced(figures).size() >= width; };
  if (too_wide() && !bar.empty())
    figures.erase(figures.begin());
  if (too_wide() && figures.size() > 2)
    figures.erase(figures.end() - 2);
  while (too_wide() && !figures.empty())
    figures.pop_back();
  return (bar + spaced(figures)).substr(0, std::max<size_t>(width, 1) - 1);
}

} // namespace troupe
