// What a job hears of and from its workers.
#include "actors/job/job.hpp"

#include "base/step_meter.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

namespace troupe {

void job::on(const worker_granted& message) {
  const auto& terms = message.terms;
  workers_[terms.worker] = {.terms = terms};
  staging_.add(terms.worker, terms.address);
  const bool shares = !terms.gpus.empty() && terms.gpu_share == 0;
  if (shares && events_ && !std::exchange(told_of_sharing_, true))
    events_->notice(
        "the job asks for more workers than the cluster has GPUs, so they share them: "
        "that is slow, and NCCL does not support it; job.workers = auto gives each its own");
  members_.granted(terms);
  settle_soon();
}

void job::on(const worker_online& message) {
  const auto link = workers_.find(message.worker);
  if (link == workers_.end())
    return;
  link->second.handle = caf::actor_cast<worker_actor>(message.handle);
  link->second.decoded = message.decoded;
  link->second.pid = message.pid;
  members_.online(message.worker, message.pid);
  settle_soon();
}

void job::on(const worker_news& message) {
  switch (message.what) {
  case worker_news::kind::silent:
  case worker_news::kind::heard:
    members_.set_silent(message.worker, message.what == worker_news::kind::silent);
    break;
  case worker_news::kind::gone:
    members_.gone(message.worker, message.detail);
    unlink(message.worker);
    break;
  case worker_news::kind::unfit:
    members_.unfit(message.worker, message.detail, true);
    break;
  case worker_news::kind::must_leave:
  case worker_news::kind::may_leave:
    members_.must_leave(message.worker, message.what == worker_news::kind::may_leave);
    break;
  }
  settle_soon();
}

void job::on(const worker_output& message) {
  if (events_ && !message.text.empty()) {
    setup_.folder->append_log(message.worker, message.text);
    const auto link = workers_.find(message.worker);
    logs_.add({{link != workers_.end() ? link->second.rank : output_chunk::unranked, message.text,
                false, is_shown(message.worker)}});
  }
  if (message.flushed)
    take_idle_report(message.worker);
}

/// `run` shows the leader, which in C++ is rank 0. Until there is one, it shows the oldest worker.
bool job::is_shown(worker_id worker) const {
  const auto leader = std::ranges::find_if(workers_, [&](const auto& each) {
    return setup_.record.python ? each.first == leader_ : each.second.rank == 0;
  });
  return !workers_.empty() &&
         worker == (leader != workers_.end() ? leader : workers_.begin())->first;
}

void job::on(const scalars_logged& message) {
  if (!events_)
    return;
  const auto& [step, values, held_out] = message;
  if (held_out.exists && !events_->scored(step, held_out))
    return;
  events_->logged(step, values);
  history_.reported(values);
  if (held_out.exists)
    history_.reported({{"test/loss", held_out.loss}});
  if (held_out.has_accuracy)
    history_.reported({{"test/accuracy", held_out.accuracy}});
}

void job::on(const worker_report& message) {
  constexpr std::chrono::milliseconds output_patience(500);
  const auto& state = message.state;
  take_idle_report(state.worker);
  // What it has printed comes through its agent, and would find the log closed.
  if (state.at == stage::idle && workers_.contains(state.worker)) {
    idle_reports_[state.worker] = state;
    send(setup_.supervisor, output_taken{state.worker, true});
    return later(output_patience, [this, id = state.worker] { take_idle_report(id); });
  }
  const bool has_ended_step = setup_.record.python && state.at == stage::parked &&
                              members_.has_member(state.worker) &&
                              message.steps.progress.step == progress_.step + 1;
  if (members_.is_current(state.worker, state.generation) || (has_ended_step && events_)) {
    take_steps(message.steps);
    if (state.at == stage::finished) {
      events_->evaluated(message.steps.progress.step, message.held_out);
      if (workers_.contains(state.worker) && workers_.at(state.worker).rank <= 0) {
        events_->last_scalars(message.steps);
        history_.reported(message.steps.last_scalars);
      }
    }
  }
  if (state.at != stage::finished)
    parts_.give_up(file_kind::model, state.worker);
  if (setup_.record.python)
    note_python_report(state);
  members_.reported(state);
  settle_soon();
}

void job::take_idle_report(worker_id worker) {
  if (const auto held = idle_reports_.extract(worker)) {
    members_.reported(held.mapped());
    settle_soon();
  }
}

void job::on(const step_batch& message) {
  if (members_.is_current(message.worker, message.generation)) {
    take_steps(message);
    members_.progressed(message.progress.step);
    if (message.starved)
      starved_ = {message.worker, message.progress.step, clock::now()};
  }
  if (events_)
    tell(message.worker, steps_taken{events_->logged_step()});
}

void job::take_steps(const step_batch& batch) {
  for (const auto& record : batch.records)
    if (record.step > events_->logged_step())
      history_.reported(record.scalars);
  events_->steps(batch);
  if (batch.progress.total_steps == 0 || batch.progress.step < progress_.step)
    return;
  if (!batch.starved || batch.progress.step > progress_.step)
    history_.moved(batch.progress, batch.useful_seconds.value());
  // A generation that has not made a step yet does not know the count.
  const auto skipped = std::max(progress_.skipped_steps, batch.progress.skipped_steps);
  progress_ = batch.progress;
  progress_.skipped_steps = skipped;
  if (skipped > 0 && skipped >= 10 * skips_told_)
    events_->notice(
        fmt::format("{} of {} steps changed nothing, since the loss or its gradient was "
                    "not finite; check the data and optimizer.lr",
                    skips_told_ = skipped, progress_.step));
}

void job::on(const rank_report& message) {
  if (!members_.has_member(message.worker))
    return;
  ranks_.take(message.worker, message.vitals);
  members_.observed(message.worker, message.doing);
  const bool may_compile = message.doing.warms_up && message.vitals.doing == activity::compute;
  if (message.doing.moves || message.doing.evaluates || may_compile)
    history_.busy();
  // The least that was seen in training, since the copy for a checkpoint can go to a disk.
  const auto bytes = message.anonymous_bytes;
  if (message.vitals.step > 0 && message.vitals.doing != activity::resting &&
      (worker_memory_ == 0 || bytes < worker_memory_ - worker_memory_ / 16))
    send(setup_.supervisor, memory_measured{setup_.record.id, worker_memory_ = bytes});
}

void job::on(const speed_news& message) {
  if (!members_.is_current(message.worker, message.generation))
    return;
  const auto& link = workers_.at(message.worker);
  const auto slowness =
      fmt::format("rank {} on node {} takes {:.1f} times as long for a sample as the fastest",
                  link.rank, link.terms.node, message.slowdown.value());
  if (message.shares_are_even)
    events_->notice("all ranks have even shares again");
  else if (!message.is_burden)
    events_->notice(fmt::format("{}, so shares now follow speed; it starts with {:.0f}% of a batch",
                                slowness, 100 * message.share.value()));
  else if (const auto absence = members_.set_aside(message.worker))
    events_->notice(fmt::format(
        "{} and costs more than it brings, so it is drained; the job fills its place in {}",
        slowness, format_duration(*absence)));
  settle_soon();
}

void job::on(const key_value& message) {
  if (members_.is_current(message.worker, message.generation))
    for (const auto waiting : keys_.put(message.key, message.value))
      tell(waiting, message);
}

void job::on(const key_wanted& message) {
  if (!members_.is_current(message.worker, message.generation))
    return;
  if (const auto value = keys_.get(message.key, message.worker))
    tell(message.worker, key_value{message.worker, message.generation, message.key, *value});
}

} // namespace troupe
