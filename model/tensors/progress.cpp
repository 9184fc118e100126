#include "model/tensors/progress.hpp"

#include "base/errors.hpp"
#include "net/comm/fixed_point.hpp"

#include "base/text.hpp"
#include <c10/util/StringUtil.h>

namespace troupe {

step_result progress::count(double loss, int64_t samples, bool finite) {
  skipped += finite ? 0 : 1;
  skipped_in_a_row = finite ? 0 : skipped_in_a_row + 1;
  return {.step = ++step,
          .loss = loss,
          .samples = samples,
          .skipped = !finite,
          .skipped_so_far = skipped};
}

void progress::require_sound(const job_settings& job, int64_t total_steps) const {
  if (skipped_in_a_row < std::min<int64_t>(job.max_skipped, total_steps))
    return;
  const auto range = c10::str(" (or a gradient reached exact mode's limit of ",
                              static_cast<int64_t>(fixed_point::range), ")");
  throw training_error(c10::str("the loss or its gradient was not finite", job.exact ? range : "",
                                " for ", skipped_in_a_row,
                                " steps in a row, which were not applied; lower optimizer.lr, ",
                                "check the data, or raise job.max-skipped"));
}

int64_t job_length(const job_settings& job, int64_t steps_per_epoch, bool ends_by_itself) {
  int64_t steps = endless_steps;
  if (job.steps)
    steps = *job.steps;
  else if (steps_per_epoch > 0) {
    if (__builtin_mul_overflow(job.epochs, steps_per_epoch, &steps))
      throw input_error("job.epochs makes more steps than can be counted; lower it");
  } else if (!ends_by_itself || job.epochs != 1) {
    throw input_error("the samples of " + in_quotes(job.model) +
                      " have no epochs; set job.steps to a number, or to endless");
  }
  if (steps == endless_steps && job.optimizer.schedule == schedule_kind::cosine)
    throw input_error("optimizer.schedule = cosine needs the job's length; set job.steps to a "
                      "number, or the schedule to constant");
  return steps;
}

} // namespace troupe
