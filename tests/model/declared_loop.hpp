#pragma once

#include "tests/model/duel_job.hpp"

#include <torch/nn/modules/linear.h>
#include <torch/optim.h>

namespace troupe::testing {

/// A loop with one backward pass and one update, as two functions or as one.
struct declared_job : duel_job {
  struct parts {
    torch::nn::Linear first{3, 40};
    torch::nn::Linear second{40, 1};
    std::optional<torch::optim::AdamW> optimizer;
    int64_t passes = 0;
  };
  using probe = std::function<void(step&, parts&)>;

  declared_job() {
    static std::once_flag once;
    std::call_once(once, [] { register_loop("declared", run); });
    set({"job.model=declared", "job.steps=12"});
  }
  ~declared_job() { in_forward = in_update = nullptr; }

  static void run(loop& job) {
    const bool declares = job.context().options.text("declare", "yes") == "yes";
    parts own;
    own.first->register_buffer("seen", at::zeros({}, at::kLong));
    job.wrap(*own.first, "first");
    job.wrap(*own.second, "second");
    auto parameters = own.first->parameters();
    parameters.push_back(own.second->weight);
    job.keep("optimizer", own.optimizer.emplace(parameters, 0.01));
    job.keep("passes", own.passes);
    job.use_samples(45);
    const auto points = at::arange(135.0).cos().view({45, 3}).to(job.device());
    const auto forward = [&](step& now) {
      own.first->named_buffers()["seen"].add_(++own.passes);
      if (in_forward)
        in_forward(now, own);
      const auto rows = now.samples().to(job.device(), at::kLong, /*non_blocking=*/true);
      const auto inputs = points.index_select(0, rows);
      return at::mse_loss(own.second(own.first(inputs).tanh()), inputs.sum(1, true).sin());
    };
    const auto update = [&](step& now) {
      if (in_update)
        in_update(now, own);
      own.optimizer->step();
    };
    if (declares)
      return job.run(forward, update);
    job.run([&](step& now) {
      own.optimizer->zero_grad();
      auto loss = forward(now);
      loss.backward();
      now.average_gradients();
      update(now);
      return loss;
    });
  }

  static inline probe in_forward;
  static inline probe in_update;
};

} // namespace troupe::testing
