#include "actors/driver/cluster_link.hpp"

#include "actors/protocol/worker_identity.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "config/cluster_plan.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>
#include <set>

namespace troupe {
namespace {

std::optional<endpoint> named_supervisor(const cluster_options& options,
                                         const cluster_settings& settings) {
  const char* variable = std::getenv("TROUPE_SUPERVISOR");
  const std::pair<const char*, std::string> choices[] = {
      {"cluster_options.supervisor", options.supervisor},
      {"supervisor.address", settings.supervisor},
      {"TROUPE_SUPERVISOR", variable != nullptr ? variable : ""}};
  for (const auto& [origin, text] : choices) {
    try {
      if (!text.empty())
        return parse_endpoint(text);
    } catch (const input_error& error) {
      throw input_error(fmt::format("{}: {}", origin, error.what()));
    }
  }
  return {};
}

agent_options own_node(const cluster_options& options) {
  agent_options node{.gpus = options.gpus};
  if (options.cpus)
    node.cpus = detail::as_amount("cluster_options.cpus", *options.cpus);
  std::set<int> seen;
  for (const int gpu : options.gpus.value_or(std::vector<int>()))
    if (gpu < 0 || !seen.insert(gpu).second)
      throw input_error(fmt::format(
          "cluster_options.gpus must hold different indices from 0 up, and {} is not one", gpu));
  for (const auto& [name, amount] : options.resources)
    node.resources[name] = detail::as_amount("the resource " + in_quotes(name), amount);
  return node;
}

double as_units(milli amount) {
  return static_cast<double>(amount) / 1000;
}

std::map<std::string, double> as_units(const std::map<std::string, milli>& amounts) {
  std::map<std::string, double> all;
  for (const auto& [name, amount] : amounts)
    all[name] = as_units(amount);
  return all;
}

} // namespace

milli detail::as_amount(const std::string& what, double amount) {
  if (amount != 0 && (std::isnan(amount) || amount < 0.001 || amount > 1e9))
    throw input_error(fmt::format("{} must be 0, or from 0.001 to 1e9, not {}", what, amount));
  // Rounding up would keep three thirds, or six sixths, from fitting into one.
  return static_cast<milli>(std::floor(amount * 1000 + 1e-3));
}

std::string detail::own_program() {
  constexpr std::string_view replaced = " (deleted)";
  auto path = std::filesystem::read_symlink("/proc/self/exe").string();
  if (path.ends_with(replaced))
    path.resize(path.size() - replaced.size());
  return path;
}

detail::cluster_link::cluster_link(const cluster_options& options) {
  // Each worker would otherwise start workers of its own, without end.
  if (std::getenv(worker_variable) != nullptr)
    throw std::logic_error("a worker cannot be a driver; call troupe::serve_if_worker() in main, "
                           "before making a troupe::cluster");
  const auto settings = options.config_file.empty()
                            ? cluster_settings()
                            : read_cluster_plan(options.config_file).settings;
  const auto node = own_node(options);
  if (const auto named = named_supervisor(options, settings)) {
    address_ = *named;
  } else {
    address_ = supervisor_.emplace(endpoint{"127.0.0.1", 0}, settings, nullptr).address();
    agent_.emplace(address_, node, settings, [](const std::string& notice) {
      std::fprintf(stderr, "troupe: %s\n", printable(notice).c_str());
    });
  }
  client_.emplace(address_, settings);
  if (agent_)
    agent_->wait_until_joined({});
}

detail::cluster_link::~cluster_link() {
  // If the agent went first, these jobs would record the loss of their workers.
  try {
    for (const auto& job : is_hosted() ? client_->status().jobs : std::vector<job_status>())
      if (!has_ended(job.state))
        client_->cancel(job.id, true);
  } catch (const std::exception&) {
    return; // The supervisor cancels what is left when it ends.
  }
}

cluster::cluster(const cluster_options& options)
    : link_(std::make_shared<detail::cluster_link>(options)) {}

std::string cluster::address() const {
  return to_string(link_->address());
}

bool cluster::is_hosted() const {
  return link_->is_hosted();
}

std::vector<node_info> cluster::nodes() const {
  std::vector<node_info> all;
  for (const auto& node : link_->calls().status().nodes)
    all.push_back({node.name, node.address, as_units(node.cpus), as_units(node.free_cpus),
                   node.gpus, as_units(node.free_gpus), as_units(node.resources),
                   as_units(node.free_resources)});
  return all;
}

job_handle cluster::submit(const job_options& job) const {
  if (job.resume && job.out.empty())
    throw input_error("job_options.resume needs `out`, to name the run that it goes on with");
  const std::string here = std::filesystem::current_path();
  setting_list settings{{"job.program", detail::own_program(), "the driver", here}};
  if (!job.file.empty())
    std::ranges::move(read_settings(job.file), std::back_inserter(settings));
  for (const auto& [key, value] : job.settings)
    settings.push_back({canonical_name(key), value, "job_options.settings", here});
  const auto out = std::filesystem::absolute(job.out.empty() ? "runs" : job.out);
  return {link_, link_->calls().submit(settings, out, job.out.empty(), job.resume)};
}

} // namespace troupe
