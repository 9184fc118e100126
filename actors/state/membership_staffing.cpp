// How workers come to a job and how they go.
#include "actors/state/membership.hpp"

#include "base/text.hpp"
#include "config/difference.hpp"

#include <fmt/format.h>
#include <queue>
#include <tuple>

namespace troupe {
namespace {

/// Dropping a model takes a moment however short the grace period is.
constexpr std::chrono::milliseconds least_release_time = std::chrono::seconds(2);

} // namespace

/// Makes a newcomer ready, unless it differs from those that came before it.
bool membership::admit(member& who, const member_report& report) {
  const auto& has = report.has;
  const auto prepared = [](const member& each) {
    return each.is >= standing::ready && each.active();
  };
  const bool same_program = has.program == fingerprint_.program;
  if (has == fingerprint_ || fingerprint_ == fingerprint{} || count(prepared) == 0) {
    fingerprint_ = has;
    identity_ = report.identity;
  } else if (!same_program || count(&member::holder) > 0) {
    std::string detail;
    if (same_program && !identity_.empty() && !report.identity.empty())
      detail = ": " + describe_difference(report.identity, "there", identity_, "on them");
    unfit(
        who.id(),
        fmt::format("node {} has {} than the job's other workers{}; give every node the same files",
                    who.terms.node,
                    same_program ? "other data, or builds another model,"
                                 : "another build of the worker program",
                    detail),
        true);
    return false;
  }
  // If the first workers differ, none of them is the one to follow. Their Sync fails the job, and
  // can name the ranks.
  set_standing(who, standing::ready);
  return true;
}

void membership::tend_unseated() {
  for (const auto id : select([](const member& each) { return each.is != standing::seated; })) {
    auto& who = members_.at(id);
    const auto waited = now_ - who.since;
    if (who.is == standing::dying) {
      // Its agent has not confirmed the kill, and will get the order when it is back.
      if (waited >= rules_.silence_timeout)
        forget(id);
    } else if (who.is == standing::released) {
      const bool may_tidy_up = end_ && end_->state == job_state::completed && !who.silent;
      const auto grace = may_tidy_up ? rules_.exit_timeout : duration{};
      if (now_ >= patience_until_ &&
          waited >= std::max({grace, rules_.cancel_grace, least_release_time}))
        evict(who, "was killed: it did not become idle within job.cancel-grace");
    } else if (who.silent && may_evict(who)) {
      evict(who, "fell silent");
    } else if (!who.holder() && (who.leaving || end_)) {
      release(who);
    } else if (who.is != standing::ready && waited >= rules_.prepare_timeout) {
      evict(who,
            fmt::format("was not ready after {} (job.prepare-timeout)", format_duration(waited)));
    }
  }
}

/// Once the extra workers train, or cannot be had, the surplus goes.
void membership::end_moves() {
  if (moving_ == 0 || phase_ != phase::training)
    return;
  const int staying = count(&member::staying);
  if (std::cmp_equal(staying, ranks_.size()) && (staying >= target_size() || !shortage_.empty()))
    moving_ = 0;
}

std::optional<membership::duration> membership::set_aside(worker_id worker) {
  constexpr duration longest_absence = std::chrono::hours(4);
  const auto* who = find(worker);
  const int holders = count([](const member& each) { return each.holder() && each.staying(); });
  // A job that lacks workers would get this one back at once, and a sharded one may lack the memory
  // for its slices.
  if (who == nullptr || !who->staying() || phase_ != phase::training || finishing_ || end_ ||
      holders != target_size() || holders <= std::max(2, rules_.min_workers) || moving_ > 0 ||
      rules_.sharded || split())
    return std::nullopt;
  resize(wanted_ - 1);
  must_leave(worker);
  ++set_aside_;
  refill_at_ = now_ + next_absence_;
  return std::exchange(next_absence_, std::min(2 * next_absence_, longest_absence));
}

/// What made a worker slow may have passed, and a long job must not dwindle.
void membership::refill_places() {
  if (set_aside_ > 0 && now_ >= refill_at_)
    resize(wanted_ + std::exchange(set_aside_, 0));
}

void membership::trim_surplus() {
  int surplus = count(&member::staying) - target_size();
  if (surplus <= 0)
    return;
  const auto staying = select([](const member& each) { return each.staying(); });
  std::map<std::string, int> load;
  std::map<int, int> part_sizes;
  std::map<std::pair<std::string, std::vector<int>>, int> gpu_load;
  const auto tally = [&](worker_id id, int change) {
    const auto& who = members_.at(id);
    load[who.terms.node] += change;
    part_sizes[who.part] += change;
    gpu_load[{who.terms.node, who.terms.gpus}] += who.terms.gpus.empty() ? 0 : change;
  };
  for (const auto id : staying)
    tally(id, 1);
  // Newcomers go before holders, and the parts, the GPUs and the nodes stay even.
  const auto dispensable = [&](worker_id id) {
    const auto& who = members_.at(id);
    const double crowd = who.part == no_part ? 0
                                             : (part_sizes[who.part] - 1.0) /
                                                   rules_.parts[static_cast<size_t>(who.part)];
    return std::tuple(!who.holder(), crowd, who.is != standing::seated, who.silent,
                      gpu_load[{who.terms.node, who.terms.gpus}], load[who.terms.node],
                      who.place.rank, id);
  };
  // A departure makes no other more dispensable, so an entry that is still true is the greatest.
  std::priority_queue<decltype(dispensable(0))> queue;
  for (const auto id : staying)
    queue.push(dispensable(id));
  while (surplus > 0) {
    const auto noted = queue.top();
    queue.pop();
    const auto id = std::get<std::tuple_size_v<decltype(noted)> - 1>(noted);
    if (const auto now = dispensable(id); now != noted) {
      queue.push(now);
      continue;
    }
    tally(id, -1);
    must_leave(id);
    --surplus;
  }
}

void membership::ask_for_workers() {
  const bool hiring = !end_ && !finishing_ && now_ >= hire_after_;
  const auto total = granted_ + (hiring ? std::max(target_size() - count(&member::staying), 0) : 0);
  if (total == granted_)
    shortage_.clear();
  const int size = end_ || finishing_ ? 0 : wanted_;
  if (std::exchange(told_size_, size) != size || total != asked_)
    effects_.emplace_back(effect::want{total, size});
  asked_ = total;
}

void membership::release(member& who) {
  if (who.is == standing::starting) {
    effects_.emplace_back(effect::give_back{who.id()});
    forget(who.id());
    return;
  }
  // Whatever made it throw may be in its process.
  if (!who.threw.empty() && !end_)
    return evict(who, std::string(who.threw));
  set_standing(who, standing::released);
  who.place = {};
  send(who, order_kind::release);
}

void membership::evict(member& who, const std::string& cause, culprit blamed) {
  const auto id = who.id();
  const bool answered = !who.silent;
  lose(who, cause);
  const auto fault_if = [&](culprit kind) {
    return blamed == kind ? "a worker there " + cause : "";
  };
  effects_.emplace_back(
      effect::kill{id, end_ && answered, fault_if(culprit::node), fault_if(culprit::gpu)});
  // A cancel returns only when its workers are really dead.
  if (end_ && answered) {
    set_standing(who, standing::dying);
    stop_awaiting(id);
  } else {
    forget(id);
  }
}

void membership::lose(member& who, const std::string& cause) {
  effects_.emplace_back(effect::lost{status_of(who), cause});
  const auto what = describe(who) + " " + cause;
  if (who.is == standing::seated || who.holder()) {
    end_generation(what);
    if (!std::exchange(regroup_.had_loss, true))
      regroup_.reason = what;
  }
  if (who.holder() && count(&member::holder) == 1) {
    state_lost_ = true;
    if (who.leaving && step_ > std::max<int64_t>(checkpoint_step_, 0))
      effects_.emplace_back(effect::unsaved{});
  }
  moving_ = 0;
  if (end_ || !who.staying())
    return;
  if (!who.has_trained)
    hire_after_ = now_ + budget_.newcomer_lost();
  if (const int tries = budget_.died(who.ticket); tries >= rules_.max_tries)
    stop({job_state::failed,
          fmt::format("workers kept dying with no step gained, {} times in a row (job.max-tries); "
                      "the last: {} (logs/worker-{}.log)",
                      tries, what, who.id())});
}

void membership::forget(worker_id worker) {
  members_.erase(worker);
  stop_awaiting(worker);
  changed_ = true;
  ++revision_;
}

bool membership::may_evict(const member& who) const {
  if (end_ && !patient_end_)
    return now_ >= patience_until_ || now_ - phase_since_ >= rules_.cancel_grace;
  if (now_ < patience_until_)
    return false;
  // Whoever terminates a job will not wait long for it.
  if (unheard_since_ &&
      now_ - *unheard_since_ >= (end_ ? rules_.silence_timeout : rules_.holder_timeout))
    return true;
  // The last holders are all that is left of the job's progress, and their silence may be ours.
  if (unheard_since_ && who.is == standing::seated)
    return false;
  return !who.holder() || holder_answers();
}

bool membership::holder_answers() const {
  const bool regrouping = phase_ == phase::fencing || phase_ == phase::parking;
  const auto answers = [&](const member& each) {
    return !each.silent && !(regrouping && awaited().contains(each.id()));
  };
  // Once a part is lost, the others are not worth waiting for.
  return hold_state(answers) || !hold_state(&member::holder);
}

} // namespace troupe
