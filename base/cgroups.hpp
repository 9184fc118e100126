#pragma once

#include "base/small_files.hpp"

#include <fstream>
#include <sstream>
#include <vector>

namespace troupe {

inline constexpr const char* cgroup_root = "/sys/fs/cgroup";

inline std::string own_cgroups() {
  return read_small_file("/proc/self/cgroup").value_or("");
}

/// The folders of a process's cgroups that may have `controller`, and those of their parents.
/// `membership` is the text of its `/proc/PID/cgroup`. In a container some of them are missing.
inline std::vector<std::filesystem::path> cgroup_folders(const std::string& membership,
                                                         const std::filesystem::path& root,
                                                         const std::string& controller) {
  std::vector<std::filesystem::path> folders;
  std::istringstream lines(membership);
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() &&
        ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      folders.push_back(root / controllers / group);
      if (group.empty())
        break;
    }
  }
  return folders;
}

} // namespace troupe
