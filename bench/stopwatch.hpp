#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace troupe::bench {

double seconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double median_seconds(int warm_up_calls, int timed_calls, const auto& work) {
  std::vector<double> times(warm_up_calls + timed_calls);
  for (auto& each : times)
    each = seconds_of(work);
  return median({times.begin() + warm_up_calls, times.end()});
}

} // namespace troupe::bench
