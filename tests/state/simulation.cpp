// The simulated cluster when nothing goes wrong, and the invariants.
#include "tests/state/simulation.hpp"

#include <fmt/format.h>

#include <utility>

namespace troupe::testing {
namespace {

using namespace std::chrono_literals;

constexpr auto tick_length = 10ms;
constexpr int64_t silent_after_ticks = 40;
constexpr int64_t ticks_with_faults = 800;
constexpr int64_t ticks_to_recover = 20'000;

} // namespace

simulation::simulation(uint32_t seed, planted_bug bug, sim_tally& tally, bool trace)
    : seed_(seed), tally_(tally), trace_(trace),
      world_{.random = std::mt19937(seed), .bug = bug, .total_steps = 120} {
  rules_ = {.job = 1,
            .min_workers = 1 + world_.pick(2),
            .max_tries = 1000,
            .silence_timeout = silent_after_ticks * tick_length,
            .step_timeout = 3s,
            .hang_timeout = 3s,
            .prepare_timeout = 5s,
            .holder_timeout = 20s,
            .cancel_grace = 1s,
            .gather_patience = 1s};
  world_.sharded = rules_.sharded = seed % 4 == 3 || bug == planted_bug::drop_before_vote;
  world_.split = seed % 2 == 0 && !world_.sharded;
  if (world_.split)
    rules_.parts = {1, 1 + world_.pick(2)};
  for (const auto* name : {"a", "b", "c"})
    pool_.add_node({.name = name, .address = "127.0.0.1"});
  stored_.wanted = 2 + world_.pick(4);
  job_.emplace(rules_, stored_, false);
}

void simulation::run() {
  for (; !ended_; ++now_) {
    if (now_ > ticks_with_faults + ticks_to_recover)
      require(false, "the job ends once faults stop, but: " + job_->status().reason);
    if (now_ < ticks_with_faults && world_.chance(0.025))
      inject_fault();
    tick();
  }
  const bool threw_twice = job_->status().reason.find("threw: oops") != std::string::npos;
  // Where every part has one holder, nobody can be evicted for it.
  const bool links_kept_breaking = (world_.split || world_.sharded) && broken_links_ >= 3 &&
                                   job_->status().reason.starts_with("three generations in a row");
  require(job_->state() == job_state::completed || cancelled_ || threw_twice || links_kept_breaking,
          "a job that is not cancelled completes, but: " + job_->status().reason);
  require(pool_.workers_of(1).empty(), "an ended job has given back all its workers");
  note(name_of(job_->state()));
  tally_["step caught up"] += world_.steps_caught_up;
}

void simulation::tick() {
  if (!job_ && now_ >= restart_at_)
    restart_supervisor();
  const bool supervised = job_ && now_ >= supervisor_frozen_until_;
  for (auto& [id, each] : processes_)
    run_process(id, each);
  if (!supervised) {
    // A supervisor does not count the time in which it did not run.
    for (auto& [id, each] : processes_)
      ++each.heard_at;
    return;
  }
  for (auto& [id, each] : processes_)
    exchange(id, each);
  std::erase_if(processes_,
                [&](const auto& each) { return !each.second.alive && !pool_.find(each.first); });
  job_->advance(tick_length);
  settle();
  staff();
}

void simulation::run_process(worker_id id, process& each) {
  if (each.doomed && now_ >= cut_until_[each.node])
    each.alive = false;
  if (!each.alive || now_ < each.frozen_until)
    return;
  while (!each.inbox.empty() && reachable(each) && world_.chance(0.6)) {
    each.worker.receive(each.inbox.front(), world_);
    each.inbox.pop_front();
  }
  if (!each.hung && world_.chance(0.7))
    each.worker.compute(world_);
  if (!each.connected)
    each.worker.outbox.clear();
  if (each.worker.junk && !evicted_.contains(id))
    require(false,
            fmt::format("no step commits from an aborted collective, but worker {}'s did", id));
}

/// What the supervisor learns of one worker in a tick.
void simulation::exchange(worker_id id, process& each) {
  const auto* lent = pool_.find(id);
  if (lent == nullptr) {
    each.doomed = true;
    return;
  }
  if (!each.alive && now_ >= cut_until_[each.node]) {
    job_->gone(id, "was killed");
    pool_.remove(id);
    return;
  }
  if (reachable(each) && each.connected) {
    each.heard_at = now_;
    for (; !each.worker.outbox.empty() && world_.chance(0.6); each.worker.outbox.pop_front())
      take(id, each.worker.outbox.front());
  } else if (reachable(each) && world_.chance(0.3)) {
    each.connected = each.expected = true;
    each.heard_at = now_;
    each.silent = false;
    job_->online(id, static_cast<int>(id));
  }
  const bool silent = (each.silent && !each.connected && each.expected) ||
                      (each.expected && now_ - each.heard_at >= silent_after_ticks);
  if (std::exchange(each.silent, silent) != silent)
    job_->set_silent(id, silent);
  if (world_.chance(0.5))
    settle();
}

void simulation::take(worker_id from, const sim_message& message) {
  if (const auto* report = std::get_if<member_report>(&message)) {
    processes_.at(from).told_of_state = report->step != no_step;
    job_->reported(*report);
  } else if (const auto* progress = std::get_if<sim_progress>(&message)) {
    if (job_->is_current(from, progress->generation))
      job_->progressed(progress->step);
  } else if (!job_->has_member(from)) {
    note("file from an outsider");
  } else if (const auto* offer = std::get_if<part_offer>(&message)) {
    parts_.offered(*offer);
  } else if (const auto* checkpoint = std::get_if<sim_checkpoint>(&message)) {
    require(!checkpoint->junk, "no checkpoint holds junk");
    world_.checkpoint_step = std::max(world_.checkpoint_step, checkpoint->step);
    job_->saved(checkpoint->step);
  } else {
    require(!std::get<sim_model>(message).junk, "the model holds no junk");
    job_->stop({job_state::completed, "done"});
  }
}

void simulation::store_parts() {
  const auto tell_done = [this](const part_offer& part) {
    if (const auto to = processes_.find(part.worker);
        to != processes_.end() && to->second.connected)
      to->second.worker.part_done(part.parcel);
  };
  for (const auto number : std::exchange(attempts_, {})) {
    const auto* attempt = parts_.find(number);
    if (attempt != nullptr && world_.chance(0.9)) {
      attempts_.push_back(number);
    } else if (attempt != nullptr) {
      const auto id = attempt->first().id;
      note(id.at_rest ? "slices saved at rest" : "slices saved");
      std::ranges::for_each(attempt->parts, tell_done);
      parts_.finish(number);
      world_.checkpoint_step = std::max(world_.checkpoint_step, id.step);
      job_->saved(id.step);
    }
  }
  const auto news = parts_.settle([this](const auto& id) { return job_->expects_parts_of(id); });
  require(news.misfits.empty(), "the parts of a checkpoint have each slice once");
  std::ranges::for_each(news.dropped, tell_done);
  for (const auto* attempt : news.begun)
    attempts_.push_back(attempt->number);
  job_->set_saving(parts_.has_whole_checkpoint());
}

void simulation::settle() {
  store_parts();
  const auto to_do = job_->settle();
  // As the real job does, so that a change without a new revision is lost in a restart.
  auto record = std::exchange(stored_revision_, job_->revision()) == job_->revision()
                    ? stored_
                    : job_->record();
  if (world_.bug == planted_bug::eviction_not_stored)
    for (const auto& entry : stored_.members)
      if (!job_->has_member(entry.terms.worker) && entry.may_hold &&
          std::ranges::count(record.members, entry) == 0)
        record.members.push_back(entry);
  stored_ = std::move(record);
  for (const auto& each : to_do)
    std::visit([this](const auto& what) { carry_out(what); }, each);
}

void simulation::staff() {
  for (const auto* node : {"a", "b", "c"})
    pool_.set_open(node, now_ >= cut_until_[node]);
  for (; granted_ < wanted_; ++granted_) {
    const auto grant = pool_.lend(1, {});
    if (!grant)
      return job_->lacking("no node");
    const auto id = grant->terms.worker;
    auto& each = processes_.try_emplace(id, id).first->second;
    each.node = grant->terms.node;
    job_->granted(grant->terms);
    if (each.connected)
      job_->online(id, static_cast<int>(id));
    job_->set_silent(id, each.silent);
  }
}

void simulation::carry_out(const effect::send& what) {
  const auto to = processes_.find(what.to);
  if (to == processes_.end())
    return;
  const bool releases = what.given.kind == order_kind::release;
  if (!std::exchange(to->second.released, releases) && releases && !job_->stopping())
    check_release(to->second);
  if (to->second.connected)
    to->second.inbox.emplace_back(what.given);
}

void simulation::check_release(const process& leaver) {
  const auto step = leaver.told_of_state ? leaver.worker.step : no_step;
  spare_holders_ -= step != no_step ? 1 : 0;
  if (world_.split || world_.sharded) {
    // Whether the other parts were enough shows when the next generation forms.
    released_step_ = std::max(released_step_, step);
    return;
  }
  const auto keeps_it = [&](const auto& each) {
    return job_->has_member(each.first) && each.second.worker.step >= step;
  };
  // Any worker can build step 0 again.
  require(step <= std::max<int64_t>(world_.checkpoint_step, 0) ||
              std::ranges::any_of(processes_, keeps_it),
          "a worker that leaves takes no step with it");
}

void simulation::carry_out(const effect::resumed&) {
  released_step_ = no_step;
  spare_holders_ = last_size_ > 1 ? 1 : 0;
  last_trained_in_ = last_generation_;
}

void simulation::carry_out(const effect::form& what) {
  const auto& first = what.orders.front();
  note(first.train ? "generation" : "hand-over",
       fmt::format("{} of {} from step {}: {}", first.generation, what.orders.size(), first.step,
                   what.reason));
  require(first.generation > std::exchange(last_generation_, first.generation),
          "generation numbers only grow");
  require(first.step >= released_step_ || last_loss_in_ >= last_trained_in_,
          "parts that leave take no step with them");
  // The one that was lost may have been alone in being a step ahead.
  require(!world_.sharded || first.step + 1 >= formed_at_step_ || spare_holders_ < 0,
          "the loss of one holder of a sharded optimizer costs no step");
  formed_at_step_ = last_trained_in_ > 0 ? first.step : 0;
  last_size_ = what.orders.size();
  if (std::ranges::count(what.orders, false, &form_order::leaving) == 1)
    spare_holders_ = std::min(spare_holders_, 0);
  if (world_.sharded && !first.train)
    note("slices handed over or levelled");
  if (first.mesh.save)
    note("parts collected");
  world_.generations[first.generation].entered.resize(what.orders.size());

  std::set<worker_id> seen;
  for (const auto& given : what.orders) {
    const auto id = given.place.worker;
    require(std::cmp_equal(given.place.rank, seen.size()) && seen.insert(id).second &&
                std::cmp_equal(given.place.world_size, what.orders.size()),
            "the ranks are 0 to N-1, each held once");
    require(!evicted_.contains(id), fmt::format("evicted worker {} is never ranked again", id));
    auto& each = processes_.at(id);
    require(given.place.rank != given.source ||
                std::max<int64_t>(each.worker.step, 0) == given.step,
            "the source holds the step that it is said to");
    if (each.connected)
      each.inbox.emplace_back(given);
  }
  for (const auto& [id, each] : processes_)
    require(!each.alive || evicted_.contains(id) || each.released || each.worker.step <= first.step,
            fmt::format("no step that worker {} committed is run again", id));
  require(first.step >= world_.checkpoint_step ||
              std::ranges::any_of(
                  seen, [&](worker_id id) { return processes_.at(id).worker.step != no_step; }),
          "a job with a checkpoint does not start afresh");
}

void simulation::carry_out(const effect::give_back& what) {
  parts_.forget(what.worker);
  if (pool_.find(what.worker) != nullptr)
    pool_.give_back(what.worker);
}

void simulation::carry_out(const effect::kill& what) {
  evicted_.insert(what.worker);
  pool_.remove(what.worker);
  const auto found = processes_.find(what.worker);
  if (found == processes_.end() || job_->stopping())
    return;
  if (std::exchange(last_lost_threw_, false))
    return check_release(found->second);
  const auto& target = found->second;
  const bool sound_holder = target.alive && !target.hung && target.worker.step != no_step;
  const bool others = std::ranges::any_of(processes_, [&](const auto& each) {
    return !evicted_.contains(each.first) && each.second.worker.step != no_step;
  });
  // No freeze or partition here lasts as long as the holder timeout.
  require(world_.split || world_.sharded || !sound_holder || others || !target.told_of_state ||
              target.released,
          "the last holder is not evicted for silence");
}

void simulation::carry_out(const effect::lost& what) {
  parts_.forget(what.who.worker);
  --spare_holders_;
  last_lost_threw_ = what.cause.starts_with("threw");
  if (!last_lost_threw_)
    last_loss_in_ = last_generation_;
  note("lost: " + what.cause.substr(0, what.cause.find(':')), std::to_string(what.who.worker));
}

bool simulation::reachable(const process& each) const {
  const auto cut = cut_until_.find(each.node);
  return each.alive && now_ >= each.frozen_until &&
         (cut == cut_until_.end() || now_ >= cut->second);
}

void simulation::require(bool holds, const std::string& statement) const {
  if (!holds)
    throw violation(fmt::format("seed {}, tick {}: {}", seed_, now_, statement));
}

void simulation::note(const std::string& what, const std::string& detail) {
  ++tally_[what];
  if (trace_)
    fmt::print("{:6} {} {}\n", now_, what, detail);
}

} // namespace troupe::testing
