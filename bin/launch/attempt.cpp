#include "bin/launch/attempt.hpp"

#include "config/text.hpp"
#include "net/host_probe.hpp"
#include "net/tcp.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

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

attempt::attempt(const launch_plan& plan, const std::filesystem::path& run_folder, int restarts)
    : plan_(plan), folder_(run_folder / fmt::format("attempt_{}", restarts)),
      facts_{.restarts = restarts, .master_port = plan.master_port},
      workers_(static_cast<size_t>(plan.workers)) {
  std::vector<candidate> all;
  for (worker_id id = 1; std::cmp_less_equal(id, plan.workers); ++id)
    all.push_back({id, host_name(), plan.master_address, {}});
  seats_ = rank_workers(all);
  choose_ports();
}

void attempt::choose_ports() {
  const auto hold = [this] {
    return local_endpoint(held_ports_.emplace_back(tcp_listen({plan_.master_address, 0})).get())
        .port;
  };
  if (facts_.master_port == 0)
    facts_.master_port = hold();
  while (std::ssize(facts_.worker_ports) < ports_for_workers(plan_))
    facts_.worker_ports.push_back(hold());
}

std::filesystem::path attempt::logs_of(const seat& place) const {
  return folder_ / std::to_string(place.local_rank);
}

std::unique_ptr<script_process> attempt::start(const seat& place, bool standby) const {
  return std::make_unique<script_process>(plan_, facts_, place, logs_of(place), standby);
}

void attempt::stand_by() {
  for (const auto& place : seats_)
    workers_.at(static_cast<size_t>(place.rank)) = start(place, true);
}

void attempt::begin() {
  // The workers would otherwise join the store of whoever has the port.
  if (plan_.master_port != 0)
    tcp_listen({plan_.master_address, plan_.master_port});
  held_ports_.clear();
  begun_ = true;
  for (const auto& place : seats_) {
    auto& worker = workers_.at(static_cast<size_t>(place.rank));
    if (!worker || !worker->alive())
      worker = start(place, false);
    worker->begin();
  }
}

void attempt::signal(int number, bool alone) const {
  for (const auto& worker : workers_)
    if (worker)
      worker->signal(number, alone);
}

void attempt::reaped(int pid, int wait_status) {
  for (const auto& worker : workers_) {
    if (!worker || !worker->alive() || worker->pid() != pid)
      continue;
    worker->reaped(wait_status);
    if (begun_ && worker->failed() && !failed())
      first_failed_ = worker.get();
  }
}

std::set<int> attempt::live_pids() const {
  std::set<int> pids;
  for (const auto& worker : workers_)
    if (worker && worker->alive())
      pids.insert(worker->pid());
  return pids;
}

std::string attempt::finish() {
  for (const auto& worker : workers_)
    if (worker)
      worker->finish();
  if (!failed())
    return {};
  auto report = fmt::format("rank {} (pid {}) failed first: it {}", first_failed_->rank(),
                            first_failed_->pid(), first_failed_->ending());
  std::istringstream tail(first_failed_->finish());
  for (std::string line; std::getline(tail, line);)
    report += "\n  | " + printable(line.substr(line.rfind('\r', line.size() - 2) + 1));
  // A rank that cleans up after an exception can outlast the peers that it has brought down.
  for (const auto& place : seats_)
    if (const auto error = recorded_error(logs_of(place));
        error && place.rank != first_failed_->rank())
      report += fmt::format("\n  rank {} has recorded: {}", place.rank, *error);
  return report;
}

} // namespace troupe
