#include "cli/display/findings_report.hpp"

#include "cli/display/json_line.hpp"
#include "cli/display/layout.hpp"

#include <algorithm>

namespace troupe {
namespace {

const char* verdict_name(finding::verdict result) {
  return result == finding::verdict::ok        ? "ok"
         : result == finding::verdict::warning ? "warning"
                                               : "failed";
}

struct shared_finding {
  finding first;
  int64_t nodes = 0;
};

/// What is amiss comes last, where the eye ends up.
std::vector<shared_finding> folded(const std::vector<finding>& findings) {
  std::vector<shared_finding> all;
  for (const auto& each : findings) {
    const auto same = std::ranges::find_if(all, [&](const shared_finding& other) {
      return each.result == finding::verdict::ok && !each.node.empty() &&
             !other.first.node.empty() && other.first.check == each.check &&
             other.first.detail == each.detail;
    });
    ++(same == all.end() ? all.emplace_back(shared_finding{each}) : *same).nodes;
  }
  std::ranges::stable_sort(all, {}, [](const shared_finding& each) { return each.first.result; });
  return all;
}

} // namespace

bool has_failure(const std::vector<finding>& findings) {
  return std::ranges::count(findings, finding::verdict::failed, &finding::result) > 0;
}

std::string findings_text(const std::vector<finding>& findings, size_t width) {
  std::vector<std::vector<std::string>> rows{{"RESULT", "CHECK", "WHERE", "FOUND"}};
  for (const auto& [first, nodes] : folded(findings))
    rows.push_back({verdict_name(first.result), first.check,
                    first.node.empty() ? "here"
                    : nodes > 1        ? count_of(nodes, "node")
                                       : "node " + first.node,
                    first.detail});
  const auto failures = std::ranges::count(findings, finding::verdict::failed, &finding::result);
  return table(rows, width) + "\n" +
         (failures == 0 ? "No check failed.\n" : count_of(failures, "check") + " failed.\n");
}

std::string findings_json(const std::vector<finding>& findings) {
  auto checks = nlohmann::ordered_json::array();
  for (const auto& each : findings)
    checks.push_back(
        {{"check", each.check},
         {"node", each.node.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(each.node)},
         {"result", verdict_name(each.result)},
         {"detail", each.detail}});
  return json_line({{"version", 1}, {"ok", !has_failure(findings)}, {"checks", checks}});
}

} // namespace troupe
