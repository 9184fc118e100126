#include "model/learner.hpp"

#include "model/loop/loop_plan.hpp"
#include "model/trainer.hpp"

namespace troupe {

void with_learner(const trainer_options& options, const std::function<void(learner&)>& use) {
  if (with_loop(options, use))
    return;
  trainer built(options);
  use(built);
}

} // namespace troupe
