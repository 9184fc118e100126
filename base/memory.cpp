#include "base/memory.hpp"

#include "base/cgroups.hpp"

#include <algorithm>

namespace troupe {
namespace {

/// The number after `name` in one of the kernel's tables, or `otherwise`.
int64_t number_named(const std::filesystem::path& table, const std::string& name,
                     int64_t otherwise = 0) {
  std::ifstream words(table);
  for (std::string word; words >> word;)
    if (int64_t number = 0; word == name && words >> number)
      return number;
  return otherwise;
}

} // namespace

int64_t cgroup_memory_left(const std::string& membership, const std::filesystem::path& root) {
  struct layout {
    const char* limit;
    const char* usage;
    std::string totals; ///< What precedes the figures of memory.stat that include its children.
  };
  int64_t least = INT64_MAX;
  for (const auto& group : cgroup_folders(membership, root, "memory")) {
    for (const auto& files : {layout{"memory.max", "memory.current", ""},
                              layout{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}}) {
      int64_t limit = 0;
      int64_t used = 0;
      if (!(std::ifstream(group / files.limit) >> limit &&
            std::ifstream(group / files.usage) >> used))
        continue;
      for (const auto* cached : {"active_file", "inactive_file"})
        used -= number_named(group / "memory.stat", files.totals + cached);
      least = std::min(least, std::max<int64_t>(limit - std::max<int64_t>(used, 0), 0));
    }
  }
  return least;
}

int64_t available_memory() {
  return std::min(1024 * number_named("/proc/meminfo", "MemAvailable:", INT64_MAX / 1024),
                  cgroup_memory_left(own_cgroups(), cgroup_root));
}

int64_t anonymous_memory() {
  const auto* status = "/proc/self/status";
  return 1024 * (number_named(status, "RssAnon:") + number_named(status, "RssShmem:"));
}

int64_t out_of_memory_kills() {
  return number_named("/proc/vmstat", "oom_kill");
}

void set_expendable(bool expendable) {
  constexpr const char* file = "/proc/self/oom_score_adj";
  constexpr int most = 1000;
  static const int inherited = [] {
    int score = 0;
    std::ifstream(file) >> score;
    return score;
  }();
  std::ofstream(file) << (expendable ? most : inherited);
}

} // namespace troupe
