// A loop of one's own: an actor and a critic (DDPG) learn to bring a drifting lander to rest on its
// pad. Each worker flies its own landers into its own replay buffer, and all learn one policy.
//
//   ./lander run job.ini
#include <troupe/troupe.hpp>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>

#include <iostream>

namespace {

using torch::Tensor;
using torch::nn::Sequential;

constexpr int64_t landers = 16;
constexpr int64_t flight_steps = 40;
constexpr int64_t buffer_rows = 1024 * landers;
constexpr double discount = 0.95;

/// [count, 2]: a distance from the pad, and a speed.
Tensor launch(int64_t count, torch::Device device) {
  return torch::rand({count, 2}, device) * 2 - 1;
}

Tensor fly(const Tensor& state, const Tensor& thrust) {
  const auto speed = state.narrow(1, 1, 1) + 0.2 * thrust;
  return torch::cat({state.narrow(1, 0, 1) + 0.2 * speed, speed}, 1).clamp(-3, 3);
}

Tensor cost_of(const Tensor& state) {
  return state.norm(2, 1, /*keepdim=*/true);
}

Sequential make_network(int64_t inputs, int64_t width) {
  return Sequential(torch::nn::Linear(inputs, width), torch::nn::ReLU(),
                    torch::nn::Linear(width, width), torch::nn::ReLU(),
                    torch::nn::Linear(width, 1));
}

void train_lander(troupe::loop& loop) {
  const auto width = loop.context().options.integer("width", 64, 1, 4096);
  const auto batch = loop.context().options.integer("replayed", 128, 1, 1 << 20);
  const auto device = loop.device();

  auto actor = make_network(2, width);
  auto critic = make_network(3, width);
  loop.wrap(*actor, "actor");
  loop.wrap(*critic, "critic");
  torch::optim::Adam actor_optimizer(actor->parameters(), 1e-3);
  torch::optim::Adam critic_optimizer(critic->parameters(), 3e-3);
  loop.keep("actor-optimizer", actor_optimizer);
  loop.keep("critic-optimizer", critic_optimizer);
  const auto thrust = [&](const Tensor& state) { return actor->forward(state).tanh(); };
  const auto future_cost = [&](const Tensor& state, const Tensor& action) {
    return critic->forward(torch::cat({state, action}, 1));
  };

  // The loop is not told of the buffer, and so never copies or overwrites it. It is told of the
  // count, so that a step that runs again writes the same rows again.
  const auto buffer = torch::empty({buffer_rows, 5}, device); // state, thrust, next state
  int64_t flown = 0;
  Tensor state;
  loop.keep("flown", flown, troupe::kept_as::own);
  loop.keep("landers", state, troupe::kept_as::own);

  loop.on_regroup([&](troupe::step& step) {
    std::cout << "rank " << step.rank() << " of " << step.size() << " has flown " << flown << '\n';
  });
  loop.on_finish([&](troupe::step& step) {
    const torch::NoGradGuard no_grad;
    auto trial = launch(1000, device);
    for (int64_t time = 0; time < flight_steps; ++time)
      trial = fly(trial, thrust(trial));
    const auto miss = cost_of(trial);
    step.report_score(miss.mean().item<double>(), miss.lt(0.1).sum().item<double>() / 1000);
  });

  loop.run([&](troupe::step& step) {
    {
      const torch::NoGradGuard no_grad;
      if (flown % (flight_steps * landers) == 0)
        state = launch(landers, device);
      const auto action = (thrust(state) + 0.5 * torch::randn({landers, 1}, device)).clamp(-1, 1);
      const auto next = fly(state, action);
      buffer.narrow(0, flown % buffer_rows, landers).copy_(torch::cat({state, action, next}, 1));
      troupe::report_scalar("landers/cost", cost_of(next).mean().item<double>());
      state = next;
      flown += landers;
    }
    const auto picks = torch::randint(std::min(flown, buffer_rows), {batch}).to(device);
    const auto replay = buffer.index_select(0, picks).split_with_sizes({2, 1, 2}, 1);
    const auto& [before, action, after] = std::tie(replay[0], replay[1], replay[2]);
    step.count_samples(batch);

    const auto wanted = (cost_of(after) + discount * future_cost(after, thrust(after))).detach();
    auto critic_loss = torch::smooth_l1_loss(future_cost(before, action), wanted);
    critic_optimizer.zero_grad();
    critic_loss.backward();
    step.average_gradients(critic_optimizer);
    critic_optimizer.step();

    // If a worker dies here, the others take back the critic's update.
    const auto push = actor->forward(before);
    actor_optimizer.zero_grad();
    (future_cost(before, push.tanh()).mean() + 0.01 * push.square().mean()).backward();
    step.average_gradients(actor_optimizer);
    actor_optimizer.step();
    return critic_loss;
  });
}

} // namespace

int main(int argc, char** argv) {
  troupe::register_loop("lander", train_lander);
  return troupe::run_program(argc, argv);
}
