#include "actors/worker/evaluation_plan.hpp"

namespace troupe {
namespace {

constexpr int64_t period_without_epochs = 1000;

/// By default, training goes on for this many times as long as an evaluation has taken.
constexpr int rest_per_cost = 19;
constexpr std::chrono::milliseconds least_rest{200};

} // namespace

evaluation_plan::evaluation_plan(const job_settings& job, midway_scoring& scoring, rest& resting,
                                 int64_t step)
    : job_(job), scoring_(scoring), resting_(resting),
      period_(job.eval_every.value_or(scoring.steps_per_epoch() > 0 ? scoring.steps_per_epoch()
                                                                    : period_without_epochs)),
      first_step_(step), not_before_(step + 1) {
  if (resting_.until == clock::time_point())
    note_cost({});
}

bool evaluation_plan::is_due(communicator& world, int64_t step) {
  if (period_ == 0 || step == 0 || step % period_ != 0)
    return false;
  // A result must not depend on clocks.
  if (job_.eval_every || job_.keep_best || job_.patience > 0)
    return true;
  if (step < not_before_)
    return false;
  const auto now = clock::now();
  const auto steps_of_rest = (resting_.until - now) / ((now - began_) / (step - first_step_));
  not_before_ = scoring_.most_of(world, step + steps_of_rest);
  return step >= not_before_;
}

void evaluation_plan::note_cost(clock::duration taken) {
  resting_.until = clock::now() + std::max<clock::duration>(rest_per_cost * taken, least_rest);
}

bool evaluation_plan::note_score(int64_t step, double loss) {
  auto& best = scoring_.best();
  if ((!job_.keep_best && job_.patience == 0) || (!(loss < best.loss) && best.step != step))
    return false;
  best = {loss, step};
  return true;
}

bool evaluation_plan::has_lost_patience(int64_t step) const {
  return job_.patience > 0 && (step - scoring_.best().step) / period_ >= job_.patience;
}

} // namespace troupe
