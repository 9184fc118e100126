#include "cli/launch/attempt.hpp"

#include "base/text.hpp"
#include "cli/cluster/addresses.hpp"
#include "cli/launch/back_ends.hpp"
#include "net/tcp.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <csignal>
#include <fstream>
#include <sstream>

namespace troupe {
namespace {

/// What PyTorch's `@record` has left.
std::optional<std::string> recorded_error(const std::filesystem::path& logs) {
  constexpr size_t longest = 300;
  std::ifstream file(logs / "error.json");
  try {
    const std::string message = nlohmann::json::parse(file).at("message").at("message");
    return printable(message.substr(0, std::min(message.find('\n'), longest)));
  } catch (const nlohmann::json::exception&) {
    return {};
  }
}

} // namespace

attempt::attempt(const runner_plan& plan, const std::filesystem::path& run_folder,
                 script_prepare ranks, bool has_meeting_port)
    : plan_(plan), folder_(run_folder / fmt::format("attempt_{}", ranks.attempt)),
      facts_{std::move(ranks)} {
  const auto& back_end = back_end_named(plan.job.terms.backend);
  const auto& seats = facts_.ranks.seats;
  facts_.here = locate_node(facts_.ranks);
  ports_.address = facts_.here.address;
  const auto& point = plan.job.meeting;
  if (seats.front().rank == 0) {
    // Also one that the user names: the workers would join the store of whoever has it.
    ports_.master_port = hold_port(
        has_meeting_port ? endpoint{meeting_listen_address(point.host), point.port}
                         : endpoint{listen_address_for(ports_.address), plan.job.master_port});
    if (back_end.serve != nullptr)
      server_ = back_end.serve(std::move(held_ports_.back()), facts_.ranks);
  }
  if (back_end.needs_worker_ports && seats.front().world_size > 1)
    while (ports_.worker_ports.size() < seats.size())
      ports_.worker_ports.push_back(hold_port({listen_address_for(ports_.address), 0}));
}

uint16_t attempt::hold_port(const endpoint& where) {
  return local_endpoint(held_ports_.emplace_back(tcp_listen(where)).get()).port;
}

std::filesystem::path attempt::logs_of(const seat& place) const {
  return folder_ / std::to_string(place.local_rank);
}

variables attempt::environment_of(const seat& place) const {
  return script_environment(plan_, facts_, place, logs_of(place));
}

std::vector<int> attempt::begin(script_begin ports, script_processes& standbys,
                                const chunk_sink& job) {
  facts_.ports = std::move(ports);
  // It may be reached through a forwarder, and by another name from each node.
  if (plan_.job.is_static && facts_.ports.master_port == plan_.job.meeting.port)
    facts_.ports.master_address = plan_.job.meeting.host;
  held_ports_.clear();
  std::vector<int> pids;
  for (const auto& place : facts_.ranks.seats) {
    create_directories(logs_of(place));
    const auto environment = environment_of(place);
    const auto standby = std::ranges::find_if(
        standbys, [&](const auto& each) { return each && each->can_become(place, environment); });
    auto& worker = workers_.emplace_back(
        standby != standbys.end() ? std::move(*standby)
                                  : std::make_unique<script_process>(plan_, place, environment,
                                                                     !plan_.init_method.empty()));
    worker->begin(place, environment, logs_of(place), job);
    pids.push_back(worker->pid());
  }
  standbys.clear(); // That kills those that did not fit.
  return pids;
}

void attempt::add_standbys(script_processes& standbys) const {
  for (const auto& place : facts_.ranks.seats)
    standbys.push_back(std::make_unique<script_process>(plan_, place, environment_of(place), true));
}

void attempt::signal(int number, bool alone) const {
  for (const auto& worker : workers_)
    worker->signal(number, alone);
}

void attempt::kill(int rank) const {
  for (const auto& worker : workers_)
    if (worker->rank() == rank)
      worker->signal(SIGKILL);
}

script_vitals attempt::examine(std::chrono::milliseconds interval) const {
  script_vitals report;
  for (const auto& worker : workers_)
    report.workers.push_back(worker->examine(interval));
  return report;
}

void attempt::reaped(int pid, int wait_status) {
  for (const auto& worker : workers_) {
    if (!worker->alive() || worker->pid() != pid)
      continue;
    worker->reaped(wait_status);
    if (worker->failed() && !failed())
      first_failed_ = worker.get();
  }
}

std::set<int> attempt::live_pids() const {
  std::set<int> pids;
  for (const auto& worker : workers_)
    if (worker->alive())
      pids.insert(worker->pid());
  return pids;
}

bool attempt::lingers() const {
  return std::ranges::count_if(workers_, &script_process::lingers) > 0;
}

std::string attempt::failure() const {
  const bool among_others = plan_.job.how != job_plan::way::alone;
  return fmt::format(
      "rank {} (pid {}{}) failed first: it {}", first_failed_->rank(), first_failed_->pid(),
      among_others ? " on " + printable(plan_.job.offer.node) : "", first_failed_->ending());
}

script_ended attempt::finish() {
  for (const auto& worker : workers_)
    worker->finish();
  script_ended report;
  for (const auto& place : facts_.ranks.seats)
    if (const auto error = recorded_error(logs_of(place)))
      report.recorded[place.rank] = *error;
  if (!failed())
    return report;
  report.failed_rank = first_failed_->rank();
  report.failure = failure();
  std::istringstream tail(first_failed_->finish());
  for (std::string line; std::getline(tail, line);)
    report.failure += "\n  | " + printable(line.substr(line.rfind('\r', line.size() - 2) + 1));
  return report;
}

} // namespace troupe
