#include "base/errors.hpp"
#include "base/text.hpp"
#include "cli/cluster/daemon.hpp"
#include "cli/commands/table.hpp"
#include "cli/display/layout.hpp"
#include "cli/session/session.hpp"
#include "config/values.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace troupe {
namespace {

setting option_value(const std::string& name, const std::string& value) {
  return {.key = name, .value = value, .origin = "agent"};
}

milli read_amount(const std::string& name, const std::string& value) {
  return std::llround(as_number(option_value(name, value), 0, 1e9) * 1000);
}

std::vector<int> read_gpu_list(const std::string& list) {
  std::vector<int> gpus;
  std::istringstream entries(list == "none" ? "" : list);
  for (std::string entry; std::getline(entries >> std::ws, entry, ',');) {
    const auto gpu = static_cast<int>(as_integer(option_value("each of --gpus", entry), 0, 1023));
    if (std::ranges::count(gpus, gpu) > 0)
      throw input_error("agent: --gpus names GPU " + std::to_string(gpu) + " twice");
    gpus.push_back(gpu);
  }
  return gpus;
}

agent_options read_agent_options(const invocation& given) {
  agent_options options{.name = given.text("--name"), .address = given.text("--address")};
  if (!is_utf8(options.name))
    throw input_error("agent: --name must be UTF-8 text, not " + in_quotes(options.name));
  if (given.has("--cpus"))
    options.cpus = read_amount("--cpus", given.text("--cpus"));
  if (given.has("--gpus"))
    options.gpus = read_gpu_list(given.text("--gpus"));
  for (const auto& resource : given.all("--resource")) {
    const auto equals = resource.find('=');
    if (equals == 0 || equals == std::string::npos)
      throw input_error("agent: --resource must be NAME=N, not " + in_quotes(resource));
    const auto name = resource.substr(0, equals);
    options.resources[name] = read_amount("--resource " + name, resource.substr(equals + 1));
  }
  return options;
}

int perform_agent(session& context, const invocation& given) {
  const auto options = read_agent_options(given);
  const auto choice = read_cluster_choice(given);
  const auto supervisor = find_supervisor(choice);
  const auto stop = context.signals.token();
  ignore_warning_signals();
  return end_daemon(agent_service(supervisor, options, choice.plan.settings, context.out.notices(),
                                  [&](const std::string& name) {
                                    context.out.line("joined " + to_string(supervisor) +
                                                     " as node " + name);
                                  })
                        .serve_until(stop));
}

} // namespace

command agent_command() {
  return {.name = "agent",
          .summary = "Joins this machine to a supervisor. Ctrl-C drains its workers and ends it.",
          .example = "agent --supervisor head:7447 --gpus 0,1",
          .parameters = {{"--name", "NAME", "the node's name (default: the host's)"},
                         {"--address", "IP", "where other nodes reach this one"},
                         {"--cpus", "N", "the cores to offer (default: all that it may use)"},
                         {"--gpus", "LIST", "the GPUs to offer, as 0,1 or none (default: all)"},
                         {"--resource", "NAME=N", "a resource to declare; can be repeated"}},
          .perform = perform_agent,
          .in_console = false};
}

} // namespace troupe
