#include "cli/session/slurm_run.hpp"

#include "base/errors.hpp"
#include "base/host_probe.hpp"
#include "base/text.hpp"
#include "cli/cluster/slurm_meeting.hpp"
#include "net/gate.hpp"

#include <cstdlib>
#include <poll.h>
#include <thread>
#include <unistd.h>

namespace troupe {
namespace {

/// Hides the GPUs that are not this task's from its agent, and returns what that is to offer.
agent_options keep_to_allocation(const slurm_task& me, const slurm_meeting& meeting, screen& out,
                                 const std::stop_token& stop) {
  std::vector<std::string> visible;
  for (const auto& gpu : probe_gpus().devices)
    visible.push_back(gpu.id);
  if (!me.has_gpus && !visible.empty() && me.task == 0)
    out.notice("Slurm gave this step no GPU, so none is used; ask for some with --gpus-per-node");
  std::string own;
  for (const auto& id : meeting.claim_gpus(me.has_gpus ? visible : decltype(visible)(), stop))
    own += (own.empty() ? "" : ",") + id;
  // With none in sight the variable stays, so that the agent tells of a broken driver.
  if (!visible.empty())
    ::setenv("CUDA_VISIBLE_DEVICES", own.c_str(), 1);
  return {.name = me.agent_name(),
          .cpus = std::min(milli{1000} * probe_cpus(), me.cpus.value_or(INT64_MAX))};
}

void wait_for_all_tasks(client& calls, const slurm_task& me, screen& out,
                        const std::stop_token& stop) {
  const auto start = std::chrono::steady_clock::now();
  bool told = false;
  while (!stop.stop_requested()) {
    const auto joined = std::ssize(calls.status().nodes);
    if (joined >= me.tasks)
      return;
    const auto state = std::to_string(joined) + " of " + std::to_string(me.tasks) + " tasks joined";
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > slurm_patience)
      throw std::runtime_error("only " + state + " in " + format_duration(slurm_patience) +
                               "; all nodes must share " + troupe_home().string() +
                               " (TROUPE_HOME) and reach this one");
    if (waited > std::chrono::seconds(10) && !std::exchange(told, true))
      out.notice(state + " so far; the others look for this one in " + troupe_home().string());
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

int serve_first_task(screen& out, const slurm_task& me, const cluster_settings& settings,
                     const std::stop_token& stop) {
  const slurm_meeting meeting(troupe_home(), me);
  const auto options = keep_to_allocation(me, meeting, out, stop);
  // An idle connection ends with the supervisor, however that ends, and costs it nothing.
  std::optional<gate> door;
  unique_fd lifeline;
  endpoint supervisor;
  const auto reach = [&](const endpoint& announced) {
    try {
      supervisor = announced;
      door.emplace(load_cluster_key(troupe_home()));
      lifeline = door->connect(supervisor, std::chrono::seconds(10)).plain;
      return true;
    } catch (const gate_error&) {
      return false;
    }
  };
  if (!meeting.find_supervisor(reach, stop))
    return exit_done;

  std::stop_source over;
  const std::stop_callback on_signal(stop, [&] { over.request_stop(); });
  const std::jthread watcher([&](const std::stop_token& done) {
    for (char unused[512]; !done.stop_requested();) {
      pollfd ready{lifeline.get(), POLLIN, 0};
      if (::poll(&ready, 1, 100) == 1 && ::read(lifeline.get(), unused, sizeof unused) <= 0)
        break;
    }
    over.request_stop();
  });
  // Losing the supervisor is how every run ends, and no news.
  const auto notice = [&](const std::string& text) {
    if (!over.stop_requested())
      out.notice(options.name + ": " + text);
  };
  agent_service(supervisor, options, settings, notice, {}, false).serve_until(over.get_token());
  return exit_done;
}

} // namespace

int run_as_slurm_task(session& context, const slurm_task& me, const cluster_settings& settings,
                      const std::function<int(connection&)>& train) {
  const auto stop = context.signals.token();
  if (me.task != 0)
    return serve_first_task(context.out, me, settings, stop);

  // The folder goes before the supervisor does: the others may then start the step's next command.
  std::optional<hosted_supervisor> supervisor;
  const slurm_meeting meeting(troupe_home(), me);
  const auto options = keep_to_allocation(me, meeting, context.out, stop);
  supervisor.emplace(endpoint{slurm_listen_address(me), 0}, settings, [](const std::string&) {});
  meeting.announce(supervisor->address());
  agent_service agent(supervisor->address(), options, settings, context.out.notices());
  agent.wait_until_joined(stop);
  connection cluster(supervisor->address(), settings);
  wait_for_all_tasks(cluster.calls(), me, context.out, stop);
  return stop.stop_requested() ? exit_cancelled : train(cluster);
}

} // namespace troupe
