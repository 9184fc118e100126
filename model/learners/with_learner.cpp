#include "model/learner.hpp"

#include "model/loop/loop_plan.hpp"
#include "model/parallel/split_trainer.hpp"
#include "model/train/sharded_trainer.hpp"

namespace troupe {

void with_learner(const trainer_options& options, const std::function<void(learner&)>& use) {
  if (with_loop(options, use))
    return;
  if (options.job.shard_optimizer)
    use(*std::make_unique<sharded_trainer>(options));
  else if (part_weights(options.job).empty())
    use(*std::make_unique<trainer>(options));
  else
    use(*std::make_unique<split_trainer>(options));
}

} // namespace troupe
