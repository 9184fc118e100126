// How a launched script is scaled and cancelled, and what it says of itself.
#include "actors/state/script_run.hpp"

#include "base/text.hpp"

#include <fmt/format.h>

#include <cstring>

namespace troupe {
namespace {

/// A script may load data and a model for minutes before it objects to its number of workers.
constexpr std::chrono::minutes size_trial{10};

} // namespace

int script_run::world_size() const {
  return shares_.empty() ? 0 : shares_.begin()->second.seats.front().world_size;
}

std::string script_run::scale(int workers) {
  if (workers < setup_.terms.min_nodes)
    return fmt::format("needs a worker on each of its {} nodes; launch it with --nnodes MIN:MAX",
                       setup_.terms.min_nodes);
  int64_t capacity = runners_.empty() ? max_workers : 0;
  for (const auto& [id, link] : runners_)
    capacity = std::max<int64_t>(capacity, link.offer.capacity);
  capacity *= setup_.terms.max_nodes;
  if (workers > capacity)
    return fmt::format("has GPUs for {} workers at most", capacity);
  if (has_run_ && workers != world_size() && (phase_ == phase::running || earlier_sizes_.empty()))
    earlier_sizes_.push_back({shares_.empty() ? scaled_to_ : attempt_scaled_to_, restarts_});
  scaled_to_ = workers;
  advance();
  return {};
}

bool script_run::is_trying_size() const {
  return !earlier_sizes_.empty() && attempt_scaled_to_ == scaled_to_;
}

void script_run::try_size() {
  if (is_trying_size())
    tell_.later(size_trial, [this, attempt = attempts_] {
      if (attempts_ == attempt && phase_ == phase::running && is_trying_size())
        earlier_sizes_.clear();
    });
}

/// One failure may be chance, so the size gets a second try if a restart is left.
bool script_run::gives_size_up() const {
  return fault_ && !fault_->is_of_node && fault_->stuck_rank < 0 && is_trying_size() &&
         (restarts_ > earlier_sizes_.back().restarts || restarts_ == setup_.terms.max_restarts);
}

void script_run::scale_back() {
  announce(fmt::format("the script fails with {} workers; going back to the size before, which "
                       "uses no restart",
                       scaled_to_.value_or(0)));
  scaled_to_ = earlier_sizes_.back().scaled_to;
  restarts_ = earlier_sizes_.back().restarts;
  earlier_sizes_.pop_back();
}

std::string script_run::replace(int rank) {
  if (rank >= world_size() || (phase_ != phase::running && phase_ != phase::stopping))
    return fmt::format("has no rank {} that runs", rank);
  announce(fmt::format("restarting to replace rank {}", rank));
  stop(SIGTERM, rank);
  return {};
}

void script_run::on(runner_id host, const script_signal& message) {
  if (!message.ends) {
    for (const auto& [id, link] : runners_)
      tell_.runner(id, message);
    return;
  }
  const auto where = has_runner(host) ? " on node " + printable(runners_.at(host).offer.node) : "";
  cancel(message.number,
         message.is_abandoned
             ? script_over{.reason = "the launcher" + where + ", which hosts the job, was killed"}
             : script_over{job_state::cancelled,
                           fmt::format("cancelled by signal {} ({}){}", message.number,
                                       ::strsignal(message.number), where)});
}

void script_run::cancel(int signal, script_over outcome) {
  if (!shares_.empty())
    stop(signal);
  end_with(std::move(outcome));
  advance();
}

void script_run::announce(const std::string& text, bool to_launchers) {
  tell_.announce(text, to_launchers);
  for (const auto& [id, link] : runners_)
    if (to_launchers && !setup_.submitted)
      tell_.runner(id, script_remark{text});
}

std::string script_run::shortage() const {
  return fmt::format("{} of {} have joined{}", offers().size(), setup_.terms.min_nodes,
                     lacking_.empty() ? "" : "; " + lacking_);
}

job_status script_run::status() const {
  job_status result{.id = setup_.id,
                    .model = setup_.terms.name,
                    .out = setup_.terms.log_folder,
                    .generation = attempts_,
                    .backend = setup_.terms.backend,
                    .is_script = true,
                    .restarts = restarts_};
  for (const auto& [id, own] : shares_) {
    for (size_t at = 0; at < own.seats.size(); ++at) {
      const auto& place = own.seats[at];
      const auto vitals = at < own.vitals.size() ? own.vitals[at] : worker_vitals{};
      const auto state = own.ended                   ? member_state::ended
                         : phase_ == phase::stopping ? member_state::stopping
                         : own.pids.empty()          ? member_state::starting
                         : vitals.frozen_ms > 0      ? member_state::frozen
                                                     : member_state::running;
      auto& member = result.members.emplace_back(member_status{
          place.rank + 1, at < own.pids.size() ? own.pids[at] : 0, own.offer.node, state,
          place.rank, place.node_rank, place.local_rank, place.local_world_size});
      member.quiet_ms = vitals.quiet_ms;
      for (const int position : place.own_gpus)
        member.gpus.push_back(place.node_gpus.at(static_cast<size_t>(position)));
    }
  }
  std::ranges::sort(result.members, {}, &member_status::rank);
  result.world_size = static_cast<int>(result.members.size());
  const auto present = offers();
  for (const auto& [id, offer] : present)
    if (!setup_.submitted && phase_ != phase::ended)
      result.launchers.push_back(
          {offer.node, offer.address, shares_.contains(id) ? layout_.at(id) : 0});
  const auto frozen =
      std::ranges::find(result.members, member_state::frozen, &member_status::state);
  for (const auto& [id, workers] : lay_out(present, setup_.terms, {}))
    result.wanted_workers += workers;
  result.wanted_workers = scaled_to_.value_or(result.wanted_workers);

  if (phase_ == phase::ended) {
    result.state = outcome_->state;
    result.reason = outcome_->reason;
    result.bad_input = outcome_->bad_input;
  } else if (outcome_) {
    result.state = job_state::stopping;
  } else if (frozen != result.members.end()) {
    result.state = job_state::paused;
    result.reason = fmt::format("rank {} on node {} is frozen", frozen->rank, frozen->node);
  } else if (phase_ == phase::running) {
    result.state = job_state::training;
    if (result.world_size < result.wanted_workers && may_start() &&
        lay_out(present, setup_.terms, scaled_to_) == layout_)
      result.reason = "its nodes have no room for more workers";
  } else if (std::ssize(present) < setup_.terms.min_nodes) {
    result.state = has_run_ ? job_state::paused : job_state::starting;
    result.reason = "waiting for nodes: " + shortage();
  } else {
    result.state = has_run_ ? job_state::regrouping : job_state::starting;
    if (phase_ == phase::stopping)
      result.reason = (fault_ ? fault_->headline + "; " : "") + "waiting for the workers to end";
  }
  return result;
}

} // namespace troupe
