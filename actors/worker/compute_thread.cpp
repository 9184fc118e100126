#include "actors/worker/compute_thread.hpp"

#include "actors/worker/program_id.hpp"
#include "base/errors.hpp"
#include "base/memory.hpp"
#include "base/sleep.hpp"
#include "model/exchange/balancer.hpp"
#include "model/report/scalar_buffer.hpp"
#include "model/tensors/tracing.hpp"
#include "net/comm/cuda_loader.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <filesystem>

namespace troupe {
namespace {

constexpr size_t longest_told_identity = 256 << 10;

const char* cure_for(const std::exception& error) {
  const std::string_view text = error.what();
  const bool for_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
                          text.find("out of memory") != text.npos ||
                          text.find("allocate memory") != text.npos;
  return for_memory ? "; a lower job.micro-batch or a smaller model needs less memory" : "";
}

score score_of(const std::optional<evaluation>& result) {
  return result ? score{true, real::of(result->loss), result->accuracy.has_value(),
                        real::of(result->accuracy.value_or(0))}
                : score{};
}

/// A warm worker may be in the folder of an earlier job.
void enter_folder(const std::string& folder) {
  std::error_code missing;
  static const auto first = std::filesystem::current_path(missing);
  std::filesystem::current_path(first, missing);
  std::filesystem::current_path(folder, missing);
}

} // namespace

std::string headline(const std::exception& error) {
  constexpr size_t longest = 1000;
  const std::string_view text = error.what();
  return std::string(text.substr(0, std::min(text.find("\nException raised from"), longest)));
}

void compute_thread::require_cuda() const {
  if (cuda_failure_)
    std::rethrow_exception(cuda_failure_);
}

void compute_thread::halt_if_spoilt(int device) const {
  const auto fault = device < 0 ? std::nullopt : find_gpu_fault(device);
  if (!fault)
    return;
  std::fprintf(stderr, "the GPU has failed: %s\n", fault->message.c_str());
  tell_.gpu_spoilt(device, held_step(), *fault);
  sleep_unless_stopped({});
}

void compute_thread::run(compute_listener tell) {
  tell_ = std::move(tell);
  // Some of libtorch's destructors call CUDA, and throw if that fails.
  static const auto* const self = this;
  static const std::terminate_handler plain_end = std::set_terminate([] {
    self->halt_if_spoilt(self->device_);
    plain_end();
  });
  journal_.meter().attach();
  try {
    if (!identity_.cuda_module.empty())
      load_cuda(identity_.cuda_module);
  } catch (const std::exception&) {
    cuda_failure_ = std::current_exception();
  }
  for (;;)
    run_next_task();
}

void compute_thread::run_next_task() noexcept {
  std::unique_lock lock(mutex_);
  queued_.wait(lock, [this] { return !tasks_.empty(); });
  const auto task = std::move(tasks_.front());
  tasks_.pop_front();
  lock.unlock();
  task();
}

void compute_thread::enqueue(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  queued_.notify_one();
}

void compute_thread::guarded(const std::stop_token& stop, const std::function<void()>& work) {
  try {
    try {
      work();
    } catch (...) {
      halt_if_spoilt(device_);
      throw;
    }
  } catch (const interrupted&) {
    return;
  } catch (const collective_mismatch& error) {
    // Twice in one step it is the program's doing, and no other worker would do better.
    if (std::exchange(mismatch_at_, held_step()) == held_step() && !stop.stop_requested())
      tell_.failed(headline(error) + "; all workers must make the same collective calls in the "
                                     "same order, and stop at the same step",
                   failure_kind::fatal);
    else
      tell_.lost_contact(headline(error), error.suspect());
  } catch (const communication_error& error) {
    tell_.lost_contact(headline(error), error.suspect());
  } catch (const input_error& error) {
    if (!stop.stop_requested())
      tell_.failed(error.what(), failure_kind::bad_input);
  } catch (const training_error& error) {
    tell_.failed(headline(error), failure_kind::fatal);
  } catch (const std::exception& error) {
    // A model may throw whatever it likes to get out of a step that has been called off.
    if (stop.stop_requested())
      return;
    std::fprintf(stderr, "%s\n", error.what());
    tell_.failed(headline(error) + cure_for(error), failure_kind::exception);
  } catch (...) {
    if (!stop.stop_requested())
      tell_.failed("something that is not a std::exception", failure_kind::exception);
  }
}

void compute_thread::prepare(trainer_options options, python_program /*python*/) {
  options.awaiting_data = [this](bool waiting) {
    if (journal_.note_wait_for_data(waiting))
      tell_.first_wait_for_data();
  };
  options.warn = [this](const std::string& message) { tell_.warned(message); };
  enqueue([this, options = std::move(options)] {
    mismatch_at_.reset();
    job_ = options.job;
    device_ = options.device;
    resting_ = {};
    enter_folder(job_.folder);
    guarded(options.stop, [&] {
      require_cuda();
      with_learner(options, [this](learner& built) {
        if (built.scoring() == nullptr && (job_.keep_best || job_.patience > 0))
          throw input_error("job.keep-best and job.patience need a held-out loss; set data.test, "
                            "or give the model a test source, or the loop an on_evaluate hook");
        serve(built);
      });
    });
    if (std::exchange(releasing_, false))
      finish_release();
    else
      tell_.rested(no_step);
  });
}

void compute_thread::serve(learner& built) {
  learner_ = &built;
  const auto identity = built.identity();
  // Only equal programs compare this, so any hash will do.
  tell_.built({program_id(), static_cast<uint32_t>(std::hash<std::string>()(identity))},
              identity.size() <= longest_told_identity ? identity : "");
  tell_.rested(no_step);
  while (!releasing_)
    run_next_task();
  learner_ = nullptr;
}

void compute_thread::load(file_source checkpoint, const state_share& share) {
  enqueue([this, file = std::move(checkpoint), share] {
    guarded({}, [&] { learner_->import_part(file, share); });
    tell_rested();
  });
}

void compute_thread::tell_rested() {
  tell_.holds(held_step() == no_step ? holding() : learner_->held());
  tell_.rested(held_step());
}

void compute_thread::train(const generation& members) {
  enqueue([this, members] { run_generation(members); });
}

void compute_thread::save() {
  save_wanted_ = true;
  // For when no step follows. One is enough, however often a long generation is asked to save.
  if (!save_queued_.exchange(true))
    enqueue([this] {
      save_queued_ = false;
      if (save_wanted_.exchange(false) && held_step() != no_step && !learner_->held().shares)
        export_checkpoint({.step = held_step()});
    });
}

void compute_thread::save_share(const save_id& id, const state_share& share) {
  enqueue([=, this] {
    if (held_step() == id.step)
      export_checkpoint(id, share);
  });
}

void compute_thread::release() {
  enqueue([this] {
    if (learner_ != nullptr)
      releasing_ = true;
    else
      finish_release();
  });
}

void compute_thread::finish_release() {
  journal_.clear();
  set_expendable(true);
  std::fflush(stdout);
  tell_.released();
}

void compute_thread::run_generation(const generation& members) {
  const auto& order = members.order;
  const auto aborted = members.aborted.get_token();
  guarded(aborted, [&] {
    journal_.begin(order, learner_->total_steps(), job_.log_every);
    members.connect(job_);
    learner_->sync(*members.world, {order.source, order.step, order.transfer, members.threads,
                                    order.mesh, order.place.node_rank, order.leaving});
    if (order.mesh.save)
      export_together(members);
    set_expendable(false);
    tell_.holds(learner_->held());
    tell_.synced(order.step);
    if (order.train) {
      std::optional<evaluation_plan> evaluations;
      if (auto* scoring = learner_->scoring())
        evaluations.emplace(job_, *scoring, resting_, order.step);
      run_steps(members, evaluations);
      finish(members, evaluations);
    }
  });
  // Whatever went wrong, nothing is torn down until the job says that every member is fenced.
  sleep_unless_stopped(aborted);
  members.world->close();
  guarded({}, [&] { learner_->park(); });
  tell_rested();
}

void compute_thread::run_steps(const generation& members,
                               std::optional<evaluation_plan>& evaluations) {
  const auto aborted = members.aborted.get_token();
  const auto total = learner_->total_steps();
  const bool leads = members.order.place.rank == 0;
  // Checkpoints of a job that has diverged would push out those from before.
  bool sound = true;
  bool is_due = false;
  auto poll = saves_together(members) ? std::optional(save_poll()) : std::nullopt;
  auto* const speeds = job_.balance ? learner_->balancing() : nullptr;
  const timed_as stepping(activity::compute);
  for (;;) {
    if (sound && held_step() < total)
      save_between_steps(members, poll, is_due);
    if (members.world->fenced())
      throw interrupted();
    if (evaluations && held_step() < total && evaluations->is_due(*members.world, held_step()) &&
        !score_midway(members, *evaluations))
      return;
    if (!learner_->has_next_step(*members.world, aborted))
      return;
    if (const auto news = speeds != nullptr ? speeds->poll(*members.world) : std::nullopt)
      tell_.news(message_of(*news, members.order));
    const auto result = run_step(members);
    if (journal_.note(result) && leads)
      tell_.first_step();
    sound = !result.skipped;
    is_due = job_.checkpoint_every > 0 && result.step % job_.checkpoint_every == 0;
  }
}

void compute_thread::save_between_steps(const generation& members, std::optional<save_poll>& poll,
                                        bool is_due) {
  if (poll) {
    if (poll->agrees(*members.world, held_step(), is_due, save_wanted_, !last_part_.expired()))
      export_share(members, 0);
    return;
  }
  if (is_due)
    export_together(members);
  if (save_wanted_)
    export_checkpoint({.step = held_step()});
}

step_result compute_thread::run_step(const generation& members) {
  step_result result;
  const auto step = [&] { result = learner_->step(*members.world, members.aborted.get_token()); };
  if (const auto next = held_step() + 1; job_.trace.contains(next))
    tell_.traced({members.order.place.rank, trace_of("step " + std::to_string(next), step)});
  else
    step();
  return result;
}

bool compute_thread::score_midway(const generation& members, evaluation_plan& evaluations) {
  const auto step = held_step();
  const auto began = evaluation_plan::clock::now();
  auto& scoring = *learner_->scoring();
  journal_.note_evaluation();
  const auto result = scoring.score_midway(*members.world, members.aborted.get_token(),
                                           [this] { journal_.note_activity(); });
  scalars_logged news{.step = step, .held_out = score_of(result)};
  for (const auto& [name, mean] : scalar_buffer::of_this_process().take_open())
    news.values.push_back({"test/" + name, real::of(mean)});
  if (members.order.place.rank <= 1) // The first may die before its message has left.
    tell_.news(news);
  if (result && evaluations.note_score(step, result->loss))
    export_best(members);
  evaluations.note_cost(evaluation_plan::clock::now() - began);
  journal_.note_evaluation(false);
  if (!result || !evaluations.has_lost_patience(step))
    return true;
  tell_.warned(fmt::format("stopping early: the test loss has not fallen since step {}",
                           scoring.best().step));
  return false;
}

/// It waits for the file to arrive, so that the step is scored again if rank 0 dies before that.
void compute_thread::export_best(const generation& members) {
  constexpr std::chrono::seconds longest_wait(30);
  learner_->collect(*members.world);
  if (members.order.place.rank != 0)
    return;
  const timed_as copying(activity::saving);
  const auto bytes = export_model(file_kind::best_model);
  const auto deadline = evaluation_plan::clock::now() + longest_wait;
  while (bytes.use_count() > 1 && !members.world->fenced() &&
         evaluation_plan::clock::now() < deadline)
    sleep_unless_stopped(members.aborted.get_token(), std::chrono::milliseconds(1));
}

void compute_thread::finish(const generation& members,
                            std::optional<evaluation_plan>& evaluations) {
  const timed_as scoring(activity::compute);
  journal_.note_evaluation();
  const auto result = learner_->evaluate(*members.world, members.aborted.get_token(),
                                         [this] { journal_.note_activity(); });
  if (result && evaluations && evaluations->note_score(held_step(), result->loss))
    export_best(members);
  if (const auto step = evaluations ? learner_->scoring()->best().step : 0; step > 0)
    tell_.warned(fmt::format("the best model, of step {}, is best.safetensors", step));
  learner_->collect(*members.world);
  journal_.note_finish();
  tell_.finished(score_of(result));
  // The last checkpoint lets `--resume` train on, and keeps it from training again.
  const bool leads = members.order.place.rank == 0;
  if (saves_together(members))
    export_share(members, 1);
  else if (leads)
    export_checkpoint({.step = held_step()});
  if (leads)
    export_model(file_kind::model);
}

std::shared_ptr<const file_part> compute_thread::export_model(file_kind kind) {
  auto part = std::make_shared<const file_part>(whole_file(learner_->export_model()));
  tell_.exported(kind, {.step = held_step()}, part);
  return part;
}

void compute_thread::export_together(const generation& members) {
  learner_->collect(*members.world);
  if (members.order.place.rank == 0)
    export_checkpoint({.step = held_step()});
}

void compute_thread::export_share(const generation& members, int64_t round) {
  export_checkpoint({members.order.generation, held_step(), false, round},
                    learner_->share_among(*members.world));
}

void compute_thread::export_checkpoint(const save_id& id, const state_share& share) {
  save_wanted_ = false;
  const timed_as copying(activity::saving);
  try {
    const auto part = std::make_shared<const file_part>(learner_->export_part(share));
    last_part_ = part;
    tell_.exported(file_kind::checkpoint, id, part);
  } catch (const std::exception& error) {
    halt_if_spoilt(device_);
    // Lacking the memory for a copy is no reason to stop training.
    tell_.export_failed(id, headline(error));
  }
}

int64_t compute_thread::held_step() const {
  return learner_ != nullptr ? learner_->held_step().value_or(no_step) : no_step;
}

} // namespace troupe
