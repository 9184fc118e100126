#include "tests/model/toy_loops.hpp"

#include "model/data/sample_order.hpp"

#include <torch/nn/modules/linear.h>
#include <torch/optim.h>

namespace troupe::testing {
namespace {

constexpr int64_t duel_samples = 45;

/// Derives from a known optimizer, and so is kept through `save` and `load`.
struct own_adam : torch::optim::Adam {
  using Adam::Adam;
};

struct forgetful_adam : own_adam {
  using own_adam::own_adam;
  void save(torch::serialize::OutputArchive& /*archive*/) const override {}
};

std::unique_ptr<torch::optim::Optimizer> make_optimizer(const std::string& name,
                                                        const std::vector<at::Tensor>& tensors) {
  using namespace torch::optim;
  if (name == "adam")
    return std::make_unique<Adam>(tensors, AdamOptions(0.01).amsgrad(true));
  if (name == "adamw")
    return std::make_unique<AdamW>(tensors, 0.01);
  if (name == "rmsprop")
    return std::make_unique<RMSprop>(tensors, RMSpropOptions(0.01).momentum(0.5).centered(true));
  if (name == "adagrad")
    return std::make_unique<Adagrad>(tensors, 0.01);
  if (name == "forgetful")
    return std::make_unique<forgetful_adam>(tensors, 0.01);
  return std::make_unique<own_adam>(tensors, 0.01);
}

torch::nn::Linear float64_layer(int64_t inputs) {
  torch::nn::Linear layer(inputs, 1);
  layer->to(at::kDouble);
  return layer;
}

/// The critic learns a function, and the actor learns from the critic's newest weights.
struct duel {
  explicit duel(const std::string& optimizer)
      : critic_optimizer(make_optimizer(optimizer, critic->parameters())) {
    actor->register_buffer("last", at::zeros({}, at::kLong));
  }

  using moment = std::function<void(const torch::optim::Optimizer&)>;

  at::Tensor learn(const at::Tensor& samples, const moment& before_update,
                   const std::function<void()>& between_updates) {
    const auto inputs = points.index_select(0, samples);
    critic_optimizer->zero_grad();
    auto loss = at::mse_loss(critic(inputs), inputs.sum(1, true).sin());
    loss.backward();
    before_update(*critic_optimizer);
    critic_optimizer->step();
    auto& options = critic_optimizer->param_groups()[0].options();
    options.set_lr(options.get_lr() * 0.99);
    trail = 0.5 * (trail.defined() ? trail : at::zeros({1}, at::kDouble)) + critic->bias.detach();
    ++updates;
    between_updates();

    actor_optimizer.zero_grad();
    const auto wanted = critic(inputs).detach() + trail / static_cast<double>(updates);
    at::mse_loss(actor(inputs), wanted).backward();
    before_update(actor_optimizer);
    actor_optimizer.step();
    actor->named_buffers()["last"].add_(1);
    return loss;
  }

  at::Tensor points = at::arange(duel_samples * 3, at::kDouble).cos().view({-1, 3});
  torch::nn::Linear critic = float64_layer(3);
  torch::nn::Linear actor = float64_layer(3);
  std::unique_ptr<torch::optim::Optimizer> critic_optimizer;
  torch::optim::SGD actor_optimizer{actor->parameters(),
                                    torch::optim::SGDOptions(0.05).momentum(0.9)};
  at::Tensor trail;
  int64_t updates = 0;
};

void run_duel(loop& job) {
  auto& options = job.context().options;
  duel game(options.text("optimizer", "adam"));
  const bool averages = options.text("average", "yes") == "yes";
  int64_t own_steps = 0;
  job.wrap(*game.critic, "critic");
  job.wrap(*game.actor, "actor");
  job.keep("critic-optimizer", *game.critic_optimizer);
  job.keep("actor-optimizer", game.actor_optimizer);
  job.keep("trail", game.trail);
  job.keep("updates", game.updates);
  job.keep("own-steps", own_steps, kept_as::own);
  job.use_samples(duel_samples);
  const auto& probe = duel_probe();
  job.on_regroup([&](step& now) {
    if (probe.regrouped)
      probe.regrouped(now, own_steps);
  });
  job.on_finish([&](step& now) { now.report_score(static_cast<double>(game.updates++), 0.5); });
  if (probe.before_run)
    probe.before_run(job);
  job.run([&](step& now) {
    ++own_steps;
    return game.learn(
        now.samples(),
        [&](const torch::optim::Optimizer& optimizer) {
          if (averages)
            now.average_gradients(optimizer);
        },
        [&] {
          if (probe.between_updates)
            probe.between_updates(now);
        });
  });
  if (probe.after_run)
    probe.after_run();
}

} // namespace

duel_probes& duel_probe() {
  static duel_probes probes;
  return probes;
}

void register_toy_loops() {
  static std::once_flag once;
  std::call_once(once, [] { register_loop("duel", run_duel); });
}

tensor_values plain_duel(const std::string& optimizer, int64_t steps, int64_t batch) {
  at::manual_seed(0);
  duel game(optimizer);
  const sample_order order(duel_samples, batch, 0, true);
  std::vector<int64_t> samples;
  for (int64_t done = 0; done < steps; ++done) {
    order.select(done, {0, order.batch_size(done)}, samples);
    game.learn(at::tensor(samples), [](const auto&) {}, [] {});
  }
  tensor_values weights{{"actor.last", {static_cast<double>(steps)}}};
  for (const auto& [prefix, layer] : {std::pair("critic.", game.critic), {"actor.", game.actor}})
    for (const auto& item : layer->named_parameters())
      weights[prefix + item.key()].assign(item->const_data_ptr<double>(),
                                          item->const_data_ptr<double>() + item->numel());
  return weights;
}

} // namespace troupe::testing
