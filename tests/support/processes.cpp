#include "tests/support/processes.hpp"

#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <unistd.h>

namespace troupe::testing {
namespace {

std::optional<int> parent_if_alive(int pid) {
  std::string line;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), line);
  // The state follows the program's name, which can hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  char state = 0;
  int parent = 0;
  if (!(fields >> state >> parent) || state == 'Z' || state == 'X')
    return std::nullopt;
  return parent;
}

} // namespace

void wait_until(const std::string& what, const std::function<bool()>& holds,
                const std::function<std::string()>& seen) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline)
      throw std::runtime_error("timed out waiting for " + what + (seen ? "\n" + seen() : ""));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

bool is_alive(int pid) {
  return parent_if_alive(pid).has_value();
}

void wait_for_death(int pid) {
  wait_until("process " + std::to_string(pid) + " to end", [&] { return !is_alive(pid); });
}

std::vector<int> live_descendants() {
  std::multimap<int, int> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = static_cast<int>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    if (const auto parent = parent_if_alive(pid))
      children.emplace(*parent, pid);
  }
  std::vector<int> found{::getpid()};
  for (size_t i = 0; i < found.size(); ++i)
    for (auto [child, end] = children.equal_range(found[i]); child != end; ++child)
      found.push_back(child->second);
  found.erase(found.begin());
  return found;
}

void wait_for_no_descendants() {
  wait_until(
      "all started processes to end", [] { return live_descendants().empty(); },
      [] {
        std::string pids = "still alive:";
        for (const int pid : live_descendants())
          pids += " " + std::to_string(pid);
        return pids;
      });
}

} // namespace troupe::testing
