// How long membership waits for workers. Its deadlines run from the latest progress.
#include "actors/state/membership.hpp"

#include "base/text.hpp"

#include <fmt/format.h>
#include <utility>

namespace troupe {
namespace {

/// A step may take this many times the longest so far.
constexpr int most_longest_steps = 20;

/// An evaluation may take this many times as long as a first step.
constexpr int evaluation_allowance = 6;

/// An actor needs a moment to answer however short the grace period is.
constexpr std::chrono::milliseconds least_answer_time = std::chrono::seconds(1);

/// Workers tell of their bytes once a second.
constexpr std::chrono::milliseconds least_link_silence = std::chrono::seconds(4);

} // namespace

void membership::observed(worker_id worker, const pace& doing) {
  auto* who = find(worker);
  if (who == nullptr || who->is != standing::seated)
    return;
  if (doing.moves && phase_ != phase::fencing && !end_)
    note_progress();
  who->doing = doing;
  if (!doing.waits)
    who->busy_at = now_;
}

void membership::note_progress() {
  if (const auto took = now_ - std::exchange(phase_since_, now_);
      phase_ == phase::training && took > longest_step_ && count([](const member& each) {
                                                             return each.is == standing::seated &&
                                                                    each.doing.warms_up;
                                                           }) == 0)
    longest_step_ = took;
}

membership::duration membership::patience_with(const member& who) const {
  constexpr int most_cuts = 5;
  const auto least = who.doing.evaluates  ? evaluation_allowance * rules_.step_timeout
                     : who.doing.warms_up ? rules_.step_timeout
                                          : std::min(rules_.hang_timeout, rules_.step_timeout);
  // A step that is cut again and again may only be a long one.
  return std::max(least, most_longest_steps * longest_step_) *
         (1 << 2 * std::min(cuts_, most_cuts));
}

/// Ends a generation that has stood still for too long.
void membership::watch_for_stall() {
  size_t waiting = 0;
  auto all_wait_since = phase_since_;
  duration allowed{};
  for (const auto id : ranks_) {
    const auto& who = members_.at(id);
    waiting += who.doing.waits ? 1 : 0;
    all_wait_since = std::max(all_wait_since, who.busy_at);
    allowed = std::max(allowed, patience_with(who));
  }
  // Only over TCP do the workers see every byte, and never wait for a GPU.
  if (const auto silence = std::max(rules_.silence_timeout, least_link_silence);
      backend_ == backend::tcp && waiting == ranks_.size() && now_ - all_wait_since >= silence) {
    regroup_.problem =
        fmt::format("all ranks waited, and no byte moved for {}", format_duration(silence));
    regroup_.dead_link = true;
    return end_generation(regroup_.problem);
  }
  // If nobody waits, all may be in one long step.
  if (waiting == 0 || phase_ == phase::forming)
    allowed = std::max(allowed, rules_.step_timeout);
  if (now_ - phase_since_ < allowed)
    return;
  ++cuts_;
  regroup_.stalled_in = phase_ == phase::forming
                            ? "the transfer of the state"
                            : fmt::format("the all-reduce that follows step {}", step_);
  regroup_.problem =
      fmt::format("nothing moved for {} (job.step-timeout)", format_duration(allowed));
  end_generation(regroup_.problem);
}

/// How long a member has to answer the fence, or to park.
membership::duration membership::time_to_stop(const member& who, bool a_holder_answers) const {
  const auto grace = std::max(rules_.cancel_grace, least_answer_time);
  // A compute thread notices the end only between operations, which can take as long as a step.
  // So the last holders are not taken for stuck before their usual step could have ended.
  if (end_ && !patient_end_)
    return who.holder() && !a_holder_answers ? std::max(grace, 2 * longest_step_) : grace;
  if (phase_ == phase::fencing)
    return rules_.silence_timeout;
  if (regroup_.stalled_in.empty())
    return patience_with(who);
  return backend_ == backend::nccl
             ? std::max<duration>(grace, nccl_abort_patience + least_answer_time)
             : grace;
}

} // namespace troupe
