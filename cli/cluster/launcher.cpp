#include "cli/cluster/launcher.hpp"

#include "actors/client/client.hpp"
#include "base/errors.hpp"
#include "base/home.hpp"
#include "base/text.hpp"
#include "cli/cluster/daemon.hpp"
#include "cli/cluster/for_each_host.hpp"
#include "cli/display/layout.hpp"

#include <sstream>
#include <thread>

namespace troupe {
namespace {

/// What ssh may need on top of the work on a host.
constexpr std::chrono::seconds login_time{30};

bool has_joined(const cluster_status& cluster, const std::string& name) {
  return std::ranges::any_of(
      cluster.nodes, [&](const node_status& node) { return node.name == name && !node.silent; });
}

endpoint endpoint_in(const setting& given) {
  try {
    return parse_endpoint(given.value);
  } catch (const input_error& error) {
    refuse_setting(given, given.key + ": " + error.what());
  }
}

daemon_answer start_with_key(const host_link& link, daemon_order order, const cluster_key& key,
                             const cluster_plan& plan, std::chrono::milliseconds patience) {
  order.key = key.bytes;
  order.config = plan.text;
  order.patience_ms = patience.count();
  return link.call("start", order, patience + login_time);
}

} // namespace

launcher::launcher(const std::filesystem::path& file, screen& out)
    : out_(out), plan_(read_cluster_plan(file)) {
  const auto& address = plan_.settings.supervisor;
  if (plan_.text.empty() && !address.empty())
    throw input_error(file.string() + " must be a regular file, since each host gets a copy");
  if (address.empty() || plan_.nodes.empty())
    throw input_error(file.string() + " needs an address in [supervisor], and a [node.NAME] " +
                      "section for each node; see config/cluster.ini");
  address_ = endpoint_in({"supervisor.address", address, file});
  const auto listen = plan_.listen.value.empty() ? address_ : endpoint_in(plan_.listen);
  if (plan_.supervisor.host.empty())
    plan_.supervisor.host = address_.host;

  daemon_order order{.cluster = address,
                     .name = "supervisor",
                     .words = {"supervisor", "--listen=" + to_string(listen)},
                     .ready = "listening on "};
  if (!plan_.state.empty())
    order.words.push_back("--state=" + plan_.state);
  supervisor_ = part{"the supervisor", host_link(plan_.supervisor), order};
  for (const auto& node : plan_.nodes) {
    order = {
        .cluster = address, .name = "node-" + node.name, .words = {"agent"}, .ready = "joined "};
    order.words.insert(order.words.end(), node.agent_options.begin(), node.agent_options.end());
    agents_.push_back({"node " + node.name, host_link(node.place), order});
  }
}

/// None if the supervisor cannot be reached. Throws `input_error` if it has another key.
std::optional<cluster_status> launcher::survey() const {
  try {
    return client(address_, plan_.settings).status();
  } catch (const input_error&) {
    throw;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

void launcher::complain(const part& about, const std::string& what, const daemon_answer& answer) {
  constexpr size_t most_lines = 8;
  out_.error(about.title + " on " + about.link.host() + " " + what +
             (answer.problem.empty() ? "" : ": " + answer.problem) +
             (answer.log_file.empty() ? "" : " (its log there: " + answer.log_file + ")"));
  std::vector<std::string> lines;
  std::istringstream log(answer.log);
  for (std::string line; std::getline(log >> std::ws, line);)
    lines.push_back(line.substr(0, line.find_last_not_of('\r') + 1));
  for (auto i = lines.size() - std::min(lines.size(), most_lines); i < lines.size(); ++i)
    out_.error("  | " + lines[i]);
}

bool launcher::start_supervisor(std::chrono::milliseconds patience) {
  const auto answer = start_with_key(supervisor_->link, supervisor_->order,
                                     load_cluster_key(troupe_home()), plan_, patience);
  if (answer.state == daemon_state::failed)
    complain(*supervisor_, "did not start", answer);
  else if (!survey())
    complain(*supervisor_, "runs, but does not answer at " + to_string(address_), answer);
  else
    return true;
  return false;
}

bool launcher::up(std::chrono::milliseconds patience) {
  const auto before = survey();
  if (!before && !start_supervisor(patience))
    return false;
  out_.line(std::string("the supervisor ") + (before ? "was already" : "is") + " listening on " +
            to_string(address_));

  const auto key = load_cluster_key(troupe_home());
  const auto deadline = std::chrono::steady_clock::now() + patience;
  const auto was_up = [&](size_t i) { return before && has_joined(*before, plan_.nodes[i].name); };
  std::vector<daemon_answer> answers(agents_.size());
  for_each_host(agents_.size(), [&](size_t i) {
    if (!was_up(i))
      answers[i] = start_with_key(agents_[i].link, agents_[i].order, key, plan_, patience);
  });

  // An agent that was running all along needs a moment to find a new supervisor.
  client supervisor(address_, plan_.settings);
  auto now = supervisor.status();
  for (size_t i = 0; i < agents_.size(); ++i)
    while (answers[i].state == daemon_state::running && !has_joined(now, plan_.nodes[i].name) &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      now = supervisor.status();
    }

  int64_t joined = 0;
  for (size_t i = 0; i < agents_.size(); ++i) {
    if (has_joined(now, plan_.nodes[i].name)) {
      ++joined;
      out_.line(agents_[i].title + (was_up(i) ? " had joined already" : " joined"));
    } else {
      const bool trying =
          answers[i].state == daemon_state::running || answers[i].state == daemon_state::waiting;
      if (trying)
        answers[i].problem = "its agent runs, and still tries after " + format_duration(patience);
      complain(agents_[i], "did not join", answers[i]);
    }
  }
  out_.line(std::to_string(joined) + " of " + count_of(std::ssize(agents_), "node") + " up");
  return joined == std::ssize(agents_);
}

bool launcher::stop(const std::vector<part>& parts) {
  constexpr std::chrono::hours longest_save{24};
  std::vector<daemon_answer> answers(parts.size());
  for_each_host(parts.size(), [&](size_t i) {
    answers[i] = parts[i].link.call("stop", parts[i].order, longest_save);
  });
  bool in_good_order = true;
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto state = answers[i].state;
    if (state == daemon_state::stopped || state == daemon_state::absent) {
      out_.line(parts[i].title +
                (state == daemon_state::stopped ? " stopped" : " had no process to stop"));
    } else {
      in_good_order = false;
      complain(parts[i],
               state == daemon_state::killed    ? "hung"
               : state == daemon_state::unsaved ? "stopped without a checkpoint"
                                                : "could not be stopped",
               answers[i]);
    }
  }
  return in_good_order;
}

bool launcher::down() {
  // Agents get their workers' state into a checkpoint, which only a live supervisor can write.
  const bool agents_stopped = stop(agents_);
  const bool supervisor_stopped = stop({*supervisor_});
  if (supervisor_stopped && survey()) {
    out_.error("a supervisor that `up` did not start still listens on " + to_string(address_) +
               "; stop it where it was started");
    return false;
  }
  return agents_stopped && supervisor_stopped;
}

} // namespace troupe
