#include "actors/job/job.hpp"

#include "base/text.hpp"
#include "model/files/recipe.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr auto tick_interval = 100ms;

membership start_membership(const job_setup& setup, bool has_checkpoint) {
  const auto& settings = setup.settings;
  return {{.job = setup.record.id,
           .min_workers = settings.min_workers,
           .max_tries = settings.max_tries,
           .silence_timeout = setup.silence_timeout,
           .step_timeout = settings.step_timeout,
           .hang_timeout = settings.hang_timeout,
           .prepare_timeout = settings.prepare_timeout,
           .holder_timeout = settings.holder_timeout,
           .cancel_grace = settings.cancel_grace,
           .exit_timeout = setup.record.python ? settings.step_timeout : settings.cancel_grace,
           .parts = part_weights(settings),
           .replica_size = settings.tensor_parallel,
           .sharded = settings.shard_optimizer,
           .loads_directly = setup.shelf != nullptr},
          setup.record.membership,
          has_checkpoint};
}

class task_runner final : public basic_actor<takes<local_task>> {
public:
  using basic_actor::basic_actor;

  behavior_type make_behavior() override {
    return {[](local_task& task) { task.run(); }};
  }
};

} // namespace

job::job(caf::actor_config& config, const job_setup& setup)
    : basic_actor(config), setup_(setup), members_(start_membership(setup, false)),
      logs_([this](const reader_actor& to, logs_found found) { send(to, std::move(found)); }) {
  set_down_handler([this](const caf::down_msg& down) {
    feed_.forget(down.source);
    logs_.forget(down.source);
  });
}

job::behavior_type job::make_behavior() {
  start();
  return handlers<worker_granted, worker_online, worker_news, worker_output, worker_report,
                  step_batch, rank_report, key_value, key_wanted, file_chunk, chunk_wanted,
                  part_offer, piece_stored, checkpoint_wanted, piece_loaded, export_failed,
                  follow_job, briefing, scalars_logged, speed_news, python_traceback>(
      [this]<class Message>(Message&& message) { on(std::forward<Message>(message)); },
      [this](const workers_lacking& message) {
        members_.lacking(message.reason);
        if (message.for_good)
          members_.stop({job_state::failed, "no GPU is left for it: " + message.reason});
        settle_soon();
      },
      [this](const gpu_spoilt& message) {
        members_.gpu_spoilt(message.worker, message.gpu, message.step, message.fault);
        unlink(message.worker);
        settle_soon();
      },
      [this](const job_notice& notice) {
        if (events_ && (!notice.once || told_once_.insert(notice.message).second))
          events_->notice(notice.message);
      },
      [this](const data_described& message) {
        if (events_)
          events_->data(message.summary);
      },
      [this](const read_logs& message) {
        monitor(sender_as<reader_actor>());
        logs_.admit(sender_as<reader_actor>(), message);
      },
      [this](const logs_taken&) { logs_.taken(sender_as<caf::actor_addr>()); },
      [this](const move_workers& message) {
        members_.move_workers(message.count);
        settle_soon();
      },
      [this](const step_trace& message) {
        if (events_)
          events_->traced(message);
      },
      [this](const job_command& message) {
        auto reply = make_response_promise<job_answer>();
        on(message, reply);
        return reply;
      });
}

void job::on_exit() {
  logs_.close();
  disk_thread_ = nullptr;
  setup_.supervisor = nullptr;
  workers_.clear();
  feed_.forget_all();
  awaiting_end_.clear();
  awaiting_checkpoint_.clear();
}

void job::start() {
  if (setup_.record.ended) {
    progress_ = {.step = setup_.record.last_step,
                 .total_steps = setup_.record.total_steps,
                 .loss = real::of(setup_.record.last_loss)};
    history_.saved(setup_.record.checkpoint_step);
    members_.settle();
    logs_.close();
    return;
  }
  if (setup_.adopted)
    adopt_folder();
  auto newest = checkpoint_store::newest_step(setup_.record.out);
  if (setup_.shelved_step > newest.value_or(no_step))
    newest = setup_.shelved_step;
  members_ = start_membership(setup_, newest || (setup_.adopted && setup_.shelf));
  history_.saved(newest.value_or(no_step));
  if (newest)
    setup_.settings.data.trained_columns = trained_columns(setup_.record.out);
  events_.emplace(setup_.record.id, *setup_.folder, feed_);
  open_files();
  disk_thread_ = system().spawn<task_runner, caf::detached>();
  if (setup_.adopted) {
    ranked_ = has_trained_ = members_.generation() > 0;
    progress_.step = events_->logged_step();
    for (const auto& entry : setup_.record.membership.members) {
      workers_[entry.terms.worker] = {.terms = entry.terms, .has_trained = entry.may_hold};
      staging_.add(entry.terms.worker, entry.terms.address);
      if (entry.may_hold)
        staging_.seated(entry.terms.worker);
    }
    if (has_trained_)
      history_.adopted();
    // With no generation left, it has stood still for all of the supervisor's absence.
    if (const double last = setup_.folder->past().step_time;
        has_trained_ && last > 0 && !setup_.record.membership.intact)
      stopped_training_ =
          clock::now() - std::chrono::round<clock::duration>(
                             std::chrono::duration<double>(std::max(unix_seconds() - last, 0.0)));
    events_->adopted(setup_.supervisor_address);
    if (setup_.shelf)
      look_up_shelved_step();
  } else {
    events_->started(setup_.supervisor_address);
  }
  tick();
}

void job::tick() {
  if (setup_.record.ended)
    return;
  // Time in which this process did not run must not count against the workers.
  const auto now = clock::now();
  const auto elapsed = std::chrono::round<std::chrono::milliseconds>(now - last_tick_);
  const auto awake = std::min<std::chrono::milliseconds>(elapsed, 2 * tick_interval);
  members_.advance(awake);
  using seconds = std::chrono::duration<double>;
  history_.advance(seconds(now - last_tick_).count(), seconds(awake).count());
  ranks_.advance(awake, setup_.heartbeat_interval);
  last_tick_ = now;
  if (now - last_comparison_ >= 1s) {
    last_comparison_ = now;
    watch_folder();
    if (state_failing_)
      stored_revision_ = -1; // It is tried again.
    ranks_.compare(setup_.settings.towers.empty() ? std::vector<member_status>()
                                                  : members_.status().members);
  }

  const auto interval = setup_.settings.checkpoint_interval;
  if (interval > 0ms && now - last_checkpoint_ >= interval && members_.request_checkpoint())
    last_checkpoint_ = now;
  if (!awaiting_checkpoint_.empty() && !members_.can_save() && !members_.stopping())
    answer_all(awaiting_checkpoint_, {.refused = {"no worker that holds the state answers"}});
  feed_.tell_all(progress_);
  settle();
  later(tick_interval, [this] { tick(); });
}

void job::settle_soon() {
  // Behind what is in the mailbox, so that a burst of news is settled and stored once.
  if (!std::exchange(settle_pending_, true))
    own_poster()([this] { settle(); });
}

void job::settle() {
  settle_pending_ = false;
  if (setup_.record.python)
    tend_newcomers();
  tend_parts();
  const auto to_do = members_.settle();
  if (ranked_ && !stopped_training_ && members_.state() != job_state::training) {
    stopped_training_ = clock::now() - std::chrono::round<clock::duration>(history_.stall());
  }
  store_record();
  for (const auto& each : to_do)
    std::visit([this](const auto& what) { carry_out(what); }, each);
}

void job::store_record() {
  const auto before = std::exchange(stored_revision_, members_.revision());
  if (!setup_.state || before == members_.revision())
    return;
  auto record = members_.record();
  if (record == setup_.record.membership && before >= 0 && !state_failing_)
    return;
  setup_.record.membership = std::move(record);
  try {
    setup_.state->store(setup_.record);
    state_failing_ = false;
  } catch (const std::system_error& error) {
    setup_.state->amend(setup_.record);
    if (!std::exchange(state_failing_, true) && events_)
      events_->notice(fmt::format(
          "{}; a restarted supervisor would not know workers that join meanwhile", error.what()));
  }
}

void job::carry_out(const effect::send& what) {
  if (what.given.kind != order_kind::prepare) {
    auto given = what.given;
    given.logged_step = events_->logged_step();
    return tell(what.to, given);
  }
  const auto& python = setup_.record.python;
  if (!workers_.contains(what.to) || (python && !staging_.may_start(what.to)))
    return;
  const auto& link = workers_.at(what.to);
  tell(what.to, prepare_order{.job = setup_.record.id,
                              .settings = setup_.record.settings,
                              .decoded = link.decoded,
                              .full_size = setup_.record.full_size,
                              .device = link.terms.device,
                              .cpus = link.terms.cpus,
                              .node_cpus = link.terms.node_cpus,
                              .python = python ? *python : python_program(),
                              .out = setup_.folder->path(),
                              .owner = setup_.shelf && !ranked_ ? setup_.shelf->owner() : ""});
  newcomers_told_.reset();
}

void job::carry_out(const effect::form& what) {
  const auto step = what.orders.front().step;
  if (!std::exchange(ranked_, true)) {
    events_->rewind(step);
    history_.saved(step > 0 ? step : no_step);
  } else if (step + 1 < progress_.step) { // Survivors are one step behind at most.
    carry_out(effect::fell_back{step});
  }
  progress_.step = step;
  keys_ = {};
  newcomers_told_.reset();
  history_.formed(what.reason, step);
  for (auto given : what.orders) {
    given.logged_step = events_->logged_step();
    given.links = setup_.links;
    given.thrower = thrower_;
    staging_.seated(given.place.worker);
    if (const auto link = workers_.find(given.place.worker); link != workers_.end())
      link->second.rank = given.place.rank;
    ranks_.expect(given.place.worker);
    tell(given.place.worker, std::move(given));
  }
  events_->ranked(status(), what.reason, step);
  if (!what.orders.front().link_check.empty())
    events_->notice("NCCL has failed twice in a row, so the workers check their links");
}

void job::carry_out(const effect::want& what) {
  send(setup_.supervisor, workers_wanted{setup_.record.id, what.total, what.size,
                                         setup_.settings.data.trained_columns});
}

void job::carry_out(const effect::give_back& what) {
  unlink(what.worker);
  send(setup_.supervisor, worker_returned{what.worker});
}

void job::carry_out(const effect::kill& what) {
  unlink(what.worker);
  send(setup_.supervisor,
       worker_evicted{what.worker, what.replace, what.node_fault, what.gpu_fault});
}

void job::carry_out(const effect::lost& what) {
  unlink(what.who.worker);
  history_.lost_worker();
  events_->lost(what.who, what.cause);
}

void job::carry_out(const effect::resumed& what) {
  std::optional<double> pause_ms;
  if (const auto since = std::exchange(stopped_training_, std::nullopt); since && has_trained_)
    pause_ms = std::chrono::duration<double, std::milli>(clock::now() - *since).count();
  if (!std::exchange(has_trained_, true) && setup_.shelf)
    on_disk([shelf = setup_.shelf](file_server&) { shelf->claim(); });
  const auto now = status();
  for (const auto& member : now.members)
    if (const auto link = workers_.find(member.worker); link != workers_.end() && member.rank >= 0)
      link->second.has_trained = true;
  std::optional<membership_change> change;
  if (pause_ms)
    change = {real::of(unix_seconds()), now.generation, what.step, now.world_size, "",
              real::of(*pause_ms)};
  history_.resumed(change);
  events_->resumed(now, what.step, pause_ms);
}

void job::carry_out(const effect::paused& what) {
  events_->paused(what.reason);
}

void job::carry_out(const effect::fell_back& what) {
  if (what.step < progress_.step)
    events_->notice(fmt::format(
        "no worker holds step {} any more; going back to {}", progress_.step,
        what.step > 0 ? fmt::format("the checkpoint of step {}", what.step) : "the start"));
  events_->rewind(what.step);
  history_.fell_back(what.step);
  history_.saved(what.step > 0 ? what.step : no_step);
  progress_.step = what.step;
  progress_.skipped_steps = 0;
}

void job::carry_out(const effect::unsaved&) {
  const auto lost = lost_steps_text(history_.history().checkpoint_step, progress_.step);
  if (!lost.empty())
    send(setup_.supervisor,
         steps_lost{fmt::format("job {}: {}, as its last workers left without a checkpoint{}",
                                setup_.record.id, lost,
                                checkpoint_error_.empty() ? "" : ": " + checkpoint_error_)});
}

void job::carry_out(const effect::save_stalled&) {
  const auto error = "no byte of it arrived for " + format_duration(setup_.settings.step_timeout);
  checkpoint_failed("a checkpoint was given up: " + error, error);
  parts_.give_up(file_kind::checkpoint);
}

void job::carry_out(const effect::ended&) {
  const auto last = status();
  if (const auto& trace = setup_.settings.trace;
      last.state == job_state::completed && trace.last > 0 && trace.first > progress_.step)
    events_->notice(
        fmt::format("there is no trace: job.trace begins at step {}, after the last", trace.first));
  events_->finished(last);
  if (last.bad_input && !has_trained_)
    setup_.folder->discard();
  setup_.record.ended = true;
  setup_.record.last_step = progress_.step;
  setup_.record.total_steps = progress_.total_steps;
  setup_.record.last_loss = progress_.loss.value();
  setup_.record.checkpoint_step = last.history.checkpoint_step;
  stored_revision_ = -1;
  store_record();

  events_.reset();
  logs_.close();
  setup_.folder.reset();
  disk_thread_ = nullptr;
  files_.reset();
  // The supervisor hears first, so that whoever hears next finds the workers idle.
  send(setup_.supervisor, job_ended{setup_.record.id});
  answer_all(awaiting_end_, {.status = last});
  answer_all(awaiting_checkpoint_,
             {.refused = {"the job ended before the checkpoint was written"}});
  feed_.tell_all(job_answer{.status = last});
  feed_.forget_all();
}

void job::unlink(worker_id worker) {
  ranks_.forget(worker);
  staging_.forget(worker);
  transfer_.clear();
  workers_.erase(worker);
  parts_.forget(worker);
  settle_soon();
}

} // namespace troupe
