#include "actors/agent/checkups.hpp"
#include "base/errors.hpp"
#include "base/home.hpp"
#include "cli/cluster/for_each_host.hpp"
#include "cli/commands/table.hpp"
#include "cli/display/findings_report.hpp"
#include "cli/display/layout.hpp"
#include "cli/session/session.hpp"

namespace troupe {
namespace {

/// In a larger cluster, each node tries those that follow it.
constexpr size_t most_peers_tried = 64;

std::vector<finding> describe_launchers(const std::vector<job_status>& jobs) {
  std::vector<finding> found;
  for (const auto& job : jobs)
    for (const auto& each : job.launchers)
      found.push_back({.check = "launcher",
                       .result = finding::verdict::ok,
                       .detail = "runs " + count_of(each.workers, "worker") + " of job " +
                                 std::to_string(job.id) + " at " + each.address,
                       .node = each.node});
  return found;
}

class doctor {
public:
  doctor(session& context, const invocation& given)
      : context_(context), given_(given), stop_(context.signals.token()) {}

  std::vector<finding> examine() {
    const auto choice =
        context_.console != nullptr ? cluster_choice() : read_cluster_choice(given_);
    found_ = inspect_node(node_setup({}, [](const std::string&) {}), stop_);
    try {
      load_cluster_key(troupe_home());
      add("key", finding::verdict::ok, (troupe_home() / "cluster.key").string() + " is private");
    } catch (const input_error& error) {
      add("key", finding::verdict::failed, error.what());
      return found_;
    }
    try {
      if (context_.console != nullptr || look_for_supervisor(choice))
        examine_cluster(*context_.connect(given_));
      else
        add("supervisor", finding::verdict::ok,
            "none is running or named, so only this machine was checked");
    } catch (const std::runtime_error& error) {
      add("supervisor", finding::verdict::failed, error.what());
    }
    return found_;
  }

private:
  void add(const std::string& check, finding::verdict result, const std::string& detail) {
    found_.push_back({check, result, detail});
  }

  void examine_cluster(connection& cluster) {
    std::vector<node_port> nodes;
    const auto status = cluster.calls().status(stop_);
    nodes.reserve(status.nodes.size());
    for (const auto& node : status.nodes)
      nodes.push_back({node.name, node.address});
    const auto launchers = describe_launchers(status.jobs);
    add("supervisor", finding::verdict::ok,
        to_string(cluster.address()) + " answers, takes the key, and has " +
            count_of(std::ssize(nodes) + std::ssize(launchers), "node"));
    found_.insert(found_.end(), launchers.begin(), launchers.end());
    if (nodes.empty() && launchers.empty())
      add("agent", finding::verdict::warning, "no node has joined; start one with `troupe agent`");
    else if (nodes.empty())
      excuse_worker_program();
    ask_each(cluster, nodes, node_checkup::kind::inspect);
    compare_builds();
    std::erase_if(nodes, [&](const node_port& node) {
      return std::ranges::any_of(found_, [&](const finding& each) {
        return each.node == node.node && each.check == "agent";
      });
    });
    if (nodes.size() < 2)
      return;
    ask_each(cluster, nodes, node_checkup::kind::listen);
    std::erase_if(nodes, [](const node_port& node) { return node.port == 0; });
    if (nodes.size() > 1)
      ask_each(cluster, nodes, node_checkup::kind::reach);
  }

  void excuse_worker_program() {
    for (auto& each : found_)
      if (each.result == finding::verdict::failed &&
          (each.check == "build" || each.check == "libtorch")) {
        each.result = finding::verdict::warning;
        each.detail += ". A launched script does not need it";
      }
  }

  /// Collects the findings, and notes the ports that are opened.
  void ask_each(connection& cluster, std::vector<node_port>& nodes, node_checkup::kind what) {
    std::vector<node_findings> answers(nodes.size());
    for_each_host(nodes.size(), [&](size_t at) {
      node_checkup order{nodes[at].node, what};
      if (what == node_checkup::kind::reach)
        for (size_t ahead = 1; ahead < nodes.size() && ahead <= most_peers_tried; ++ahead)
          order.peers.push_back(nodes[(at + ahead) % nodes.size()]);
      try {
        answers[at] = cluster.calls().check_node(order, stop_);
      } catch (const std::runtime_error& error) {
        answers[at].findings = {{"agent", finding::verdict::failed, error.what()}};
      }
    });
    for (size_t at = 0; at < nodes.size(); ++at) {
      nodes[at].port = answers[at].port;
      for (auto& each : answers[at].findings)
        found_.emplace_back(std::move(each)).node = nodes[at].node;
    }
  }

  /// A job refuses a worker whose program is not that of the others.
  void compare_builds() {
    const auto is_nodes_build = [](const finding& each) {
      return each.check == "build" && each.result == finding::verdict::ok && !each.node.empty();
    };
    std::map<std::string, int> nodes_with;
    for (const auto& each : found_)
      if (is_nodes_build(each))
        ++nodes_with[each.detail];
    const auto usual =
        std::ranges::max_element(nodes_with, {}, [](const auto& each) { return each.second; });
    for (auto& each : found_)
      if (is_nodes_build(each) && each.detail != usual->first) {
        each.result = finding::verdict::failed;
        each.detail += ", unlike that of other nodes; install one build of troupe everywhere, and "
                       "start this agent again";
      }
  }

  session& context_;
  const invocation& given_;
  std::stop_token stop_;
  std::vector<finding> found_;
};

int perform_doctor(session& context, const invocation& given) {
  const auto found = doctor(context, given).examine();
  if (context.signals.token().stop_requested())
    return exit_cancelled;
  context.out.lines(given.has("--json") ? findings_json(found)
                                        : findings_text(found, context.out.wrap_width()));
  context.out.require_written();
  return has_failure(found) ? exit_failed : exit_done;
}

} // namespace

command doctor_command() {
  return {"doctor",
          "Checks the build, libtorch, GPUs, the key and the nodes' network.",
          "doctor --supervisor head:7447",
          {{"--json", "", "print one line of JSON"}},
          perform_doctor};
}

} // namespace troupe
