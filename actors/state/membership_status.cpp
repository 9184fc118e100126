// What membership says about itself.
#include "actors/state/membership.hpp"

#include "base/text.hpp"

#include <fmt/format.h>

namespace troupe {

bool membership::has_member(worker_id worker) const {
  const auto found = members_.find(worker);
  return found != members_.end() && found->second.active();
}

bool membership::is_current(worker_id worker, int64_t generation) const {
  return generation == generation_ && has_member(worker) &&
         members_.at(worker).is == standing::seated;
}

bool membership::can_save() const {
  return !end_ &&
         (split() ? parts_heard() : hold_state([](const member& each) { return !each.silent; }));
}

job_state membership::state() const {
  if (end_)
    return phase_ == phase::ended ? end_->state : job_state::stopping;
  if (phase_ == phase::training)
    return job_state::training;
  if (ranks_.empty())
    return job_state::starting;
  return paused_ ? job_state::paused : job_state::regrouping;
}

std::string membership::waiting_reason() const {
  if (end_ && patient_end_ && !awaited().empty())
    return fmt::format("waiting for {} to stop, so as to take a checkpoint; `cancel` kills it",
                       describe(members_.at(*awaited().begin())));
  if (end_)
    return end_->reason;
  const auto unheard = select([&](const member& each) {
    return each.holder() &&
           (each.silent || (phase_ == phase::parking && awaited().contains(each.id())));
  });
  if (unheard_since_ && !unheard.empty() && now_ - *unheard_since_ >= std::chrono::seconds(1))
    return fmt::format("no worker that holds the state answers, such as {}; they are given up "
                       "after {} (job.holder-timeout), or far sooner if their agent has died",
                       describe(members_.at(unheard.front())),
                       format_duration(rules_.holder_timeout));

  const int missing = wanted_ - count(&member::staying);
  const auto lack = missing > 0 && !shortage_.empty() ? "; " + shortage_ : std::string();
  if (phase_ == phase::training)
    return lack.empty() ? lack : fmt::format("{} of {} workers{}", ranks_.size(), wanted_, lack);
  if (phase_ != phase::between) {
    if (awaited().empty())
      return regroup_.reason;
    const auto slowest = describe(members_.at(*awaited().begin()));
    if (phase_ == phase::parking && !regroup_.stalled_in.empty())
      return fmt::format("{}: {} never entered {}", regroup_.reason, slowest, regroup_.stalled_in);
    return fmt::format("{}; waiting for {}", regroup_.reason, slowest);
  }
  if (!loaders_.empty())
    return "loading the checkpoint";
  if (checkpoint_wanted_ && (!savers_.empty() || saving_))
    return "writing a checkpoint";
  if (!unheard.empty())
    return fmt::format("waiting for {} to answer", describe(members_.at(unheard.front())));
  const int ready =
      count([](const member& each) { return each.is == standing::ready && each.staying(); });
  if (ready < rules_.min_workers && !ranks_.empty())
    return fmt::format("workers ready: {}, needed: {} ({}){}", ready, rules_.min_workers,
                       std::cmp_equal(rules_.min_workers, rules_.parts.size())
                           ? "one for each part of the model"
                           : "job.min-workers",
                       lack);
  return fmt::format("{} of {} workers are ready{}", ready, wanted_, lack);
}

std::string membership::describe(const member& who) {
  if (who.place.rank < 0)
    return fmt::format("worker {} on node {}", who.id(), who.terms.node);
  return fmt::format("rank {} on node {}", who.place.rank, who.terms.node);
}

member_status membership::status_of(const member& who) const {
  const auto state = [&] {
    if (who.silent)
      return member_state::silent;
    if (!who.staying())
      return member_state::leaving;
    if (who.is == standing::seated)
      return phase_ == phase::training  ? member_state::training
             : phase_ == phase::forming ? member_state::forming
                                        : member_state::parking;
    return who.is == standing::ready       ? member_state::ready
           : who.is == standing::preparing ? member_state::preparing
                                           : member_state::starting;
  };
  return {.worker = who.id(),
          .pid = who.pid,
          .node = who.terms.node,
          .state = state(),
          .rank = who.place.rank,
          .node_rank = who.place.node_rank,
          .local_rank = who.place.local_rank,
          .local_world_size = who.place.local_world_size,
          .gpus = who.terms.gpus,
          .part = who.part};
}

job_status membership::status() const {
  job_status result{.state = state(),
                    .reason = waiting_reason(),
                    .bad_input = end_ && end_->bad_input,
                    .generation = generation_,
                    .backend = ranks_.empty() ? "" : name_of(backend_),
                    .wanted_workers = wanted_,
                    .world_size =
                        count([](const member& each) { return each.is == standing::seated; })};
  for (const auto& [id, each] : members_)
    result.members.push_back(status_of(each));
  std::ranges::stable_sort(result.members, {}, [](const member_status& each) {
    return std::pair(each.rank < 0, each.rank);
  });
  return result;
}

membership_record membership::record() const {
  membership_record result{.generation = generation_,
                           .wanted = wanted_ + set_aside_,
                           .intact =
                               trains_ && (phase_ == phase::forming || phase_ == phase::training),
                           .stopping = end_.has_value(),
                           .end = end_.value_or(verdict{})};
  for (const auto& [id, each] : members_)
    if (each.is != standing::dying)
      result.members.push_back({.terms = each.terms,
                                .pid = each.pid,
                                .may_hold = each.is == standing::seated || each.holder(),
                                .leaving = each.leaving,
                                .released = each.is == standing::released});
  return result;
}

} // namespace troupe
