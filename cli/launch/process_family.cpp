#include "cli/launch/process_family.hpp"

#include "base/child_process.hpp"

#include <filesystem>
#include <unistd.h>

namespace troupe {

std::vector<family_member> family_of(int group) {
  namespace fs = std::filesystem;
  std::vector<family_member> family;
  std::map<int, int> parents;
  std::set<int> pythons;
  std::error_code error;
  for (fs::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error)) {
    const auto name = entry->path().filename().string();
    const int pid = std::isdigit(name[0]) != 0 ? std::stoi(name) : 0;
    // The leader may not have made its group yet.
    if (pid == 0 || (pid != group && ::getpgid(pid) != group))
      continue;
    const auto fields = process_stat(pid);
    if (fields.empty() || fields[0] == "Z")
      continue;
    family.push_back({pid, fields[0] == "T"});
    parents[pid] = std::stoi(fields[1]);
    std::error_code hidden;
    if (fs::read_symlink(entry->path() / "exe", hidden).filename().string().starts_with("python"))
      pythons.insert(pid);
  }
  for (auto& member : family)
    for (int above = parents.at(member.pid); parents.contains(above); above = parents.at(above))
      member.is_helper = member.is_helper || pythons.contains(above);
  return family;
}

} // namespace troupe
