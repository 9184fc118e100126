// What a job does for those who command and follow it.
#include "actors/job/job.hpp"

#include "base/errors.hpp"

#include <fmt/format.h>

namespace troupe {

void job::on(const job_command& message, promise reply) {
  using kind = job_command::kind;
  const bool cancels = message.what == kind::cancel || message.what == kind::checkpoint_and_cancel;
  if (message.what == kind::status || (cancels && setup_.record.ended)) {
    reply.deliver(job_answer{.status = status()});
    return;
  }
  const auto refuse = [&](const std::string& why) {
    reply.deliver(job_answer{.refused = {fmt::format("job {} {}", setup_.record.id, why)}});
  };
  if (cancels) {
    const bool patient = message.what == kind::checkpoint_and_cancel;
    members_.stop({job_state::cancelled, patient ? "terminated" : "cancelled on request"}, patient);
    awaiting_end_.push_back(std::move(reply));
  } else if (members_.stopping()) {
    refuse(setup_.record.ended ? fmt::format("has ended ({})", name_of(members_.state()))
                               : "is stopping");
  } else if (message.what == kind::checkpoint) {
    if (members_.request_checkpoint())
      awaiting_checkpoint_.push_back(std::move(reply));
    else
      refuse("cannot take a checkpoint now: " + status().reason);
  } else {
    try {
      if (message.what == kind::scale)
        members_.scale(message.number);
      else if (message.what == kind::drain)
        members_.drain(message.number);
      else
        replace(message.number, message.what == kind::replace_anyway);
      settle();
      reply.deliver(job_answer{.status = status()});
    } catch (const input_error& error) {
      reply.deliver(job_answer{.refused = {error.what(), true}});
    }
  }
  settle_soon();
}

void job::on(const follow_job& message) {
  const auto follower = sender_as<follower_actor>();
  monitor(follower);
  feed_.follow(follower, message, setup_.record.ended ? std::optional(status()) : std::nullopt);
}

/// For a worker that may be stuck, so it is not asked: the job goes on as if it had died.
void job::replace(int rank, bool anyway) {
  const auto members = members_.status().members;
  const auto target = std::ranges::find(members, rank, &member_status::rank);
  if (target == members.end())
    throw input_error(fmt::format("job {0} has no rank {1}; `status {0}` lists its ranks",
                                  setup_.record.id, rank));
  const auto has_the_state = [&](const member_status& other) {
    return other.worker != target->worker && other.part == target->part &&
           other.state != member_state::silent && members_.has_member(other.worker) &&
           workers_.contains(other.worker) && workers_.at(other.worker).has_trained;
  };
  if (!anyway && (std::ranges::none_of(members, has_the_state) ||
                  members_.is_last_with_a_slice(target->worker)))
    throw input_error(
        fmt::format("no other worker that answers holds {} of job {}; with "
                    "--force it may go back to its newest checkpoint, or to the start",
                    target->part < 0 ? "the state" : "that part", setup_.record.id));
  members_.gone(target->worker, "was killed on request");
  settle();
  unlink(target->worker);
  send(setup_.supervisor, worker_evicted{target->worker});
}

job_status job::status() const {
  auto result = members_.status();
  result.id = setup_.record.id;
  result.model = setup_.settings.model;
  result.out = setup_.record.out;
  result.progress = progress_;
  result.history = history_.history();
  ranks_.describe(result.members);
  if (has_ended(result.state))
    result.history.stalled_seconds = {};
  const bool stalled = result.history.stalled_seconds.value() > 0;
  // The rank that tells of the steps may be the one that has stopped.
  for (const auto& member : result.members)
    if (result.state == job_state::training && stalled && member.vitals.doing == activity::waiting)
      result.progress.step = std::max(result.progress.step, member.vitals.step);
  if (result.state != job_state::training || stalled)
    result.progress.samples_per_second = result.progress.steps_per_second = {};
  if (!transfer_.empty() && result.state != job_state::training && !has_ended(result.state))
    result.reason += "; " + transfer_;
  if (!model_error_.empty() && !members_.stopping())
    result.reason = "waiting to save the model: " + model_error_;
  else if (!checkpoint_error_.empty() && result.reason.empty())
    result.reason = "its checkpoints fail: " + checkpoint_error_;
  else if (!store_error_.empty() && result.reason.empty())
    result.reason = "its checkpoints go to --out: " + store_error_;
  const auto hungry = std::ranges::find(result.members, starved_.worker, &member_status::worker);
  if (result.state == job_state::training && result.reason.empty() &&
      hungry != result.members.end() && starved_.step == progress_.step &&
      clock::now() - starved_.told < std::chrono::seconds(1))
    result.reason = fmt::format("rank {} waits for its stream", hungry->rank);
  else if (result.state == job_state::training && stalled && model_error_.empty())
    if (const auto why = stall_reason(result); !why.empty())
      result.reason = why + (result.reason.empty() ? "" : "; " + result.reason);
  return result;
}

void job::answer_all(std::vector<promise>& waiting, const job_answer& answer) {
  for (auto& reply : std::exchange(waiting, {}))
    reply.deliver(answer);
}

} // namespace troupe
