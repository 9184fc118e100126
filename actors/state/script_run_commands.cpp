// How a launched script is scaled and cancelled, and what it says of itself.
#include "actors/state/script_run.hpp"

#include "base/text.hpp"

#include <fmt/format.h>

#include <cstring>

namespace troupe {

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
  scaled_to_ = workers;
  advance();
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
      const auto state = own.ended                   ? member_state::ended
                         : phase_ == phase::stopping ? member_state::stopping
                         : own.pids.empty()          ? member_state::starting
                                                     : member_state::running;
      auto& member = result.members.emplace_back(member_status{
          place.rank + 1, at < own.pids.size() ? own.pids[at] : 0, own.offer.node, state,
          place.rank, place.node_rank, place.local_rank, place.local_world_size});
      for (const int position : place.own_gpus)
        member.gpus.push_back(place.node_gpus.at(static_cast<size_t>(position)));
    }
  }
  std::ranges::sort(result.members, {}, &member_status::rank);
  result.world_size = static_cast<int>(result.members.size());
  const auto present = offers();
  for (const auto& [id, workers] : lay_out(present, setup_.terms, {}))
    result.wanted_workers += workers;
  result.wanted_workers = scaled_to_.value_or(result.wanted_workers);

  if (phase_ == phase::ended) {
    result.state = outcome_->state;
    result.reason = outcome_->reason;
    result.bad_input = outcome_->bad_input;
  } else if (outcome_) {
    result.state = job_state::stopping;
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
