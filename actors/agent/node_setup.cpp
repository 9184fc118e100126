#include "actors/agent/node_setup.hpp"

#include "actors/state/checkup.hpp"
#include "base/errors.hpp"
#include "base/home.hpp"
#include "base/host_probe.hpp"
#include "base/installation.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

#include <arpa/inet.h>
#include <cstring>
#include <set>
#include <unistd.h>

namespace troupe {
namespace fs = std::filesystem;
namespace {

constexpr size_t longest_name = 255;

void check_options(const agent_options& options) {
  if (options.name.size() > longest_name)
    throw input_error(fmt::format("--name can have {} bytes at most", longest_name));
  in6_addr parsed{};
  const char* address = options.address.c_str();
  if (!options.address.empty() && ::inet_pton(AF_INET, address, &parsed) != 1 &&
      ::inet_pton(AF_INET6, address, &parsed) != 1)
    throw input_error(fmt::format("--address must be an IP address of this host, not \"{}\"",
                                  printable(options.address)));
}

/// The search may ask Python, which is better done before the agent must answer heartbeats.
void look_for_libtorch() {
  try {
    worker_program_process("");
  } catch (const input_error&) {
    return; // A job that needs it is told.
  }
}

} // namespace

node_setup::node_setup(const agent_options& options, const notice_sink& notice)
    : offer_{.name = options.name.empty() ? host_name() : options.name,
             .address = options.address,
             .cpus = options.cpus.value_or(milli{1000} * probe_cpus()),
             .resources = options.resources},
      cuda_module_(cuda_module_file()) {
  check_options(options);
  look_for_libtorch();
  auto probe = probe_gpus();
  if (!options.gpus && !probe.devices.empty() && !fs::exists(cuda_module_))
    probe = {.problem = "this build has no CUDA module; install the CUDA toolkit, use a libtorch "
                        "built with CUDA, and build again"};
  gpu_problem_ = options.gpus ? "" : probe.problem;
  if (!gpu_problem_.empty())
    notice("GPUs cannot be used: " + gpu_problem_);

  std::map<int, std::string> ids;
  for (const auto& device : probe.devices)
    ids[device.index] = device.id;
  std::set<int> offered;
  if (options.gpus)
    offered.insert(options.gpus->begin(), options.gpus->end());
  else
    for (const auto& [index, id] : ids)
      offered.insert(index);
  for (const int index : offered) {
    offer_.gpus.push_back(index);
    gpu_ids_.push_back(ids.contains(index) ? ids[index] : std::to_string(index));
    offer_.mig = offer_.mig || gpu_ids_.back().starts_with("MIG-");
  }
}

void node_setup::check_program(const std::string& program, const std::string& python_folder) const {
  if (python_folder.empty()) {
    worker_program_process(program);
    return;
  }
  for (const auto& [what, path] : {std::pair("Python", program), {"folder", python_folder}})
    if (::access(path.c_str(), X_OK) != 0)
      throw input_error(fmt::format("cannot use the {} {}: {}; every node needs the one that `run` "
                                    "had, at the same path",
                                    what, printable(path), std::strerror(errno)));
}

std::string node_setup::show_gpus(worker_identity& identity, const worker_kind& kind) const {
  std::vector<std::string> visible;
  for (size_t at = 0; at < gpu_ids_.size(); ++at) {
    if (kind.visible_gpus.empty() || std::ranges::count(kind.visible_gpus, offer_.gpus[at]) > 0) {
      identity.gpus.push_back(offer_.gpus[at]);
      visible.push_back(gpu_ids_[at]);
    }
  }
  return fmt::format("{}", fmt::join(visible, ","));
}

process_spec node_setup::checkup_process() const {
  auto spec = worker_program_process("");
  spec.environment[checkup_variable] = offer_.gpus.empty() ? "" : cuda_module_.string();
  worker_identity nobody;
  spec.environment["CUDA_VISIBLE_DEVICES"] = show_gpus(nobody, {});
  return spec;
}

process_spec node_setup::runner_process(worker_identity identity, const worker_kind& kind,
                                        const script_launch& launch) const {
  const auto installed = installation_root() / "bin/troupe";
  process_spec spec{{fs::exists(installed) ? installed : own_program()}, launch.environment};
  spec.command.insert(spec.command.end(), launch.words.begin(), launch.words.end());
  identity.group = kind.group;
  if (auto visible = show_gpus(identity, kind); kind.cuda)
    spec.environment["CUDA_VISIBLE_DEVICES"] = std::move(visible);
  spec.environment["TROUPE_HOME"] = troupe_home();
  spec.environment["PWD"] = launch.folder;
  spec.environment[runner_variable] = to_text(identity);
  return spec;
}

process_spec node_setup::worker_process(worker_identity identity, const worker_kind& kind,
                                        const python_program& python) const {
  process_spec spec;
  try {
    spec = python.exists()
               ? process_spec{.command = {python.interpreter, "-u", "-m", "troupe._worker"},
                              .environment = python.environment,
                              .folder = python.folder}
               : worker_program_process(kind.program);
  } catch (const input_error& error) {
    // It was there when the job began. This is reported like any other failure to start.
    spec.refusal = error.what();
  }
  spec.environment["TROUPE_HOME"] = troupe_home();
  identity.group = kind.group;
  const auto visible = show_gpus(identity, kind);
  if (kind.cuda) {
    identity.cuda_module = cuda_module_;
    spec.environment["CUDA_VISIBLE_DEVICES"] = visible;
    spec.environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  } else if (kind.group != 0 || python.exists()) {
    spec.environment["CUDA_VISIBLE_DEVICES"] = ""; // Others may have reserved them.
  }
  if (kind.own_host_id)
    spec.environment["NCCL_HOSTID"] = fmt::format("{}-{}", identity.cluster, identity.worker);
  spec.environment[worker_variable] = to_text(identity);
  return spec;
}

} // namespace troupe
