#include "troupe/group.hpp"

#include "actors/groups/pending_call.hpp"
#include "actors/groups/report_desk.hpp"
#include "actors/groups/roster.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

namespace troupe {

/// What outlasts a shutdown. It is used under a `group_lock`.
class detail::group_slot {
public:
  bool running() const { return current && !current->closing() && !current->members().empty(); }

  const std::shared_ptr<roster>& require_running() const {
    if (!running())
      throw std::logic_error("the worker group is not running: it is not started, or is shut down");
    return current;
  }

  std::pair<std::shared_ptr<roster>, worker_list> choose(const std::vector<int>& ranks) const {
    const group_lock lock;
    plan.reports->refuse_wait();
    const auto& members = require_running()->members();
    worker_list chosen;
    chosen.reserve(ranks.size());
    for (const int rank : ranks)
      chosen.push_back(at_rank(members, rank));
    return {current, chosen};
  }

  void close(const std::shared_ptr<roster>& ending, std::chrono::milliseconds grace) {
    ending->close(grace);
    const group_lock lock;
    if (current == ending)
      current.reset();
  }

  group_plan plan;
  std::shared_ptr<roster> current;
};

namespace {

demand demand_of(const group_options& options) {
  if (options.workers < 1 || options.workers > max_workers)
    throw input_error(fmt::format("group_options.workers must be from 1 to {}, not {}", max_workers,
                                  options.workers));
  if (options.placement_timeout.count() < 0 || options.start_timeout.count() < 0)
    throw input_error("the timeouts of a group cannot be negative");
  demand needs{.program = options.program.empty()
                              ? detail::own_program()
                              : std::filesystem::absolute(options.program).string(),
               .cpus = detail::as_amount("group_options.cpus", options.cpus),
               .gpus = detail::as_amount("group_options.gpus", options.gpus)};
  needs.cuda = needs.gpus > 0;
  if (needs.gpus > 1000 && needs.gpus % 1000 != 0)
    throw input_error(fmt::format(
        "group_options.gpus must be a fraction of one or a whole number, not {}", options.gpus));
  for (const auto& [name, given] : options.resources) {
    if (name == "CPU" || name == "GPU")
      throw input_error(fmt::format("{} is no named resource; set group_options.{}s", name,
                                    canonical_name(name)));
    if (const auto amount = detail::as_amount("the resource " + in_quotes(name), given); amount > 0)
      needs.resources[name] = amount;
  }
  return needs;
}

} // namespace

worker_group::worker_group(const cluster& where, group_options options)
    : slot_(std::make_unique<detail::group_slot>()) {
  auto needs = demand_of(options);
  auto reports = std::make_shared<detail::report_desk>(options);
  slot_->plan = {where.link_, std::move(options), std::move(needs), std::move(reports)};
}

worker_group::~worker_group() {
  shutdown();
}

void worker_group::start() {
  const auto fresh = std::make_shared<detail::roster>(slot_->plan);
  {
    const detail::group_lock lock;
    if (slot_->current)
      throw std::logic_error("the worker group is started already");
    slot_->current = fresh;
    slot_->plan.reports->reset();
  }
  try {
    fresh->add(slot_->plan.options.workers);
  } catch (...) {
    slot_->close(fresh, {});
    throw;
  }
}

void worker_group::shutdown(std::chrono::milliseconds grace) {
  detail::group_lock lock;
  slot_->plan.reports->refuse_wait();
  const auto ending = slot_->current;
  lock.unlock();
  if (ending)
    slot_->close(ending, grace);
}

bool worker_group::started() const {
  const detail::group_lock lock;
  return slot_->running();
}

int worker_group::size() const {
  const detail::group_lock lock;
  return slot_->running() ? static_cast<int>(slot_->current->members().size()) : 0;
}

std::vector<worker_handle> worker_group::workers() const {
  const detail::group_lock lock;
  const auto& members = slot_->require_running()->members();
  return std::vector<worker_handle>(members.begin(), members.end());
}

metric_map worker_group::metrics(int rank) const {
  const detail::group_lock lock;
  return slot_->plan.reports->metrics(rank);
}

std::optional<group_checkpoint> worker_group::checkpoint() const {
  const detail::group_lock lock;
  return slot_->plan.reports->checkpoint();
}

void worker_group::add_workers(int count) {
  slot_->choose({}).first->add(count);
}

void worker_group::remove_workers(const std::vector<int>& ranks, std::chrono::milliseconds grace) {
  const auto [home, workers] = slot_->choose(ranks);
  home->remove(workers, grace);
}

void worker_group::replace_workers(const std::vector<int>& ranks) {
  const auto [home, workers] = slot_->choose(ranks);
  home->replace(workers, "was replaced");
}

std::shared_ptr<detail::pending_call> worker_group::submit(const remote_call& call,
                                                           std::optional<int> rank) const {
  const detail::group_lock lock;
  return detail::pending_call::start(call, slot_->require_running()->members(), rank);
}

int64_t worker_handle::id() const {
  return worker_->terms.worker;
}

int worker_handle::pid() const {
  const detail::group_lock lock;
  return worker_->pid;
}

std::string worker_handle::node() const {
  return worker_->terms.node;
}

std::string worker_handle::address() const {
  return worker_->terms.address;
}

std::vector<int> worker_handle::gpus() const {
  return worker_->terms.gpus;
}

worker_ranks worker_handle::ranks() const {
  const detail::group_lock lock;
  return worker_->ranks;
}

std::optional<std::string> worker_handle::lost() const {
  const detail::group_lock lock;
  return worker_->lost;
}

} // namespace troupe
