#include "model/job_length.hpp"

#include "config/errors.hpp"
#include "config/text.hpp"

namespace troupe {

int64_t job_length(const job_settings& job, const length_facts& facts) {
  int64_t steps = endless_steps;
  if (job.steps)
    steps = *job.steps;
  else if (facts.steps_per_epoch > 0) {
    if (__builtin_mul_overflow(job.epochs, facts.steps_per_epoch, &steps))
      throw input_error("job.epochs makes more steps than can be counted; lower it");
  } else if (!facts.ends_by_itself || job.epochs != 1) {
    throw input_error("the samples of " + in_quotes(job.model) +
                      " have no epochs; set job.steps to a number, or to endless");
  }
  if (steps == endless_steps && job.optimizer.schedule == schedule_kind::cosine)
    throw input_error("optimizer.schedule = cosine needs the job's length; set job.steps to a "
                      "number, or the schedule to constant");
  return steps;
}

} // namespace troupe
