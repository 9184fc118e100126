#pragma once

#include "model/data/data_set.hpp"
#include "model/data/sample_order.hpp"
#include "model/feed/fixed_feed.hpp"
#include "model/learner.hpp"
#include "model/loop/loop_state.hpp"

namespace troupe {

/// All that a user's function has told its loop by the time that it calls `run`.
struct loop_plan {
  job_settings job;
  at::Device device;
  std::optional<data_set> files;
  std::function<void(const std::string&)> warn;
  int64_t bucket_bytes = 0;
  loop_state state{device};
  int64_t samples = 0; ///< From `use_samples`, as is the next.
  std::optional<sample_order> order;
  std::unique_ptr<fixed_feed> feed; ///< From `use_source`, as is the next.
  std::string source_identity;
  std::function<bool()> done;
  std::function<void(step&)> on_evaluate;
  std::function<void(step&)> on_regroup;
  std::function<void(step&)> on_finish;
  std::function<at::Tensor(step&)> body; ///< The whole step, or with `update` its forward pass.
  std::function<void(step&)> update;
};

/// Runs the loop that `job.model` names, as `with_learner` does. Returns false if it names none.
bool with_loop(const trainer_options& options, const std::function<void(learner&)>& use);

} // namespace troupe
