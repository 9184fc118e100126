#include "tests/support/processes.hpp"

#include "base/child_process.hpp"

#include <filesystem>
#include <map>
#include <optional>
#include <stdexcept>
#include <thread>
#include <unistd.h>

namespace troupe::testing {
namespace {

std::optional<int> parent_if_alive(int pid) {
  const auto fields = process_stat(pid);
  if (fields.empty() || fields[0] == "Z" || fields[0] == "X")
    return std::nullopt;
  return std::stoi(fields[1]);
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

void send_signal(int pid, int number) {
  for (auto above = parent_if_alive(pid); above && *above > 0; above = parent_if_alive(*above))
    if (*above == ::getpid())
      return static_cast<void>(::kill(pid, number));
  if (pid <= 0 || is_alive(pid))
    throw std::logic_error("process " + std::to_string(pid) + " was not started by this test");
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
