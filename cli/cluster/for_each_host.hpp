#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace troupe {

/// Calls `work` with each number below `count`, many at once.
inline void for_each_host(size_t count, const std::function<void(size_t)>& work) {
  constexpr size_t most_at_once = 64;
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> threads(std::min(count, most_at_once));
  for (auto& thread : threads)
    thread = std::jthread([&] {
      for (size_t i = next++; i < count; i = next++)
        work(i);
    });
}

} // namespace troupe
