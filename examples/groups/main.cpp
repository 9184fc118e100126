// Estimates pi on a group of workers, and fits a line on an executor's. The program is both the
// driver and its workers.
#include <torch/torch.h>
#include <troupe/troupe.hpp>

#include <iostream>
#include <numbers>

namespace {

/// Each worker has one, which lives from call to call.
class dart_board {
public:
  explicit dart_board(uint64_t seed) {
    torch::manual_seed(seed + troupe::this_worker::ranks().rank);
  }

  int64_t throw_darts(int64_t count) {
    const auto hits = torch::rand({count, 2}).square().sum(1).le(1).sum().item<int64_t>();
    hits_ += hits;
    throws_ += count;
    return hits;
  }

  /// Over the darts of all workers.
  double estimate() const {
    const auto totals = torch::tensor({hits_, throws_});
    troupe::this_worker::process_group().all_reduce(totals);
    return 4 * totals[0].item<double>() / totals[1].item<double>();
  }

private:
  int64_t hits_ = 0;
  int64_t throws_ = 0;
};

double estimate_pi(const troupe::cluster& cluster) {
  troupe::worker_group group(
      cluster, {.workers = 2, .cpus = 0.25, .worker_class = troupe::remote_call("dart_board", 42)});
  group.start();
  for (const auto hits : group.execute<int64_t>("throw_darts", 100'000))
    std::cout << "a worker hit " << hits << " times\n";

  group.add_workers(1);
  group.execute("throw_darts", 100'000);

  const troupe::process_group world(group.workers());
  return world.execute<double>("estimate").front();
}

struct progress {
  int step = 0;
  std::vector<torch::Tensor> weights;

  static auto fields(auto& self) { return std::tie(self.step, self.weights); }
};

/// If a worker is lost, the executor runs this again, and it goes on from the last report.
void fit_line(int steps) {
  auto& world = troupe::this_worker::process_group();
  torch::nn::Linear line(1, 1);
  troupe::broadcast_weights(world, *line);
  torch::optim::SGD optimizer(line->parameters(), 0.1);
  progress now{0, line->parameters()};
  if (const auto saved = troupe::this_worker::checkpoint()) {
    const auto before = saved->as<progress>();
    now.step = before.step;
    for (size_t index = 0; index < now.weights.size(); ++index)
      now.weights[index].detach().copy_(before.weights[index]);
  }
  while (now.step < steps) {
    const auto x = torch::randn({32, 1});
    const auto loss = torch::mse_loss(line(x), 3 * x + 1);
    optimizer.zero_grad();
    loss.backward();
    troupe::average_gradients(world, *line);
    optimizer.step();
    if (++now.step % 20 == 0 && world.rank() == 0)
      troupe::this_worker::report({{"loss", loss.item<double>()}}, now);
  }
}

double fit_slope(const troupe::cluster& cluster) {
  const auto print = [](const troupe::group_report& report) {
    std::cout << "the loss is " << report.metrics.at("loss") << '\n';
  };
  troupe::executor executor(cluster, {.group = {.workers = 2, .cpus = 0.25, .on_report = print}});
  executor.run("fit_line", 60);
  return executor.group().checkpoint().value().as<progress>().weights[0].item<double>();
}

} // namespace

int main() {
  troupe::register_class<dart_board, uint64_t>("dart_board")
      .method("throw_darts", &dart_board::throw_darts)
      .method("estimate", &dart_board::estimate);
  troupe::register_function("fit_line", fit_line);
  troupe::serve_if_worker();

  try {
    const troupe::cluster cluster;
    const double pi = estimate_pi(cluster);
    std::cout << "pi is about " << pi << '\n';
    const double slope = fit_slope(cluster);
    std::cout << "the slope is about " << slope << '\n';
    return std::abs(pi - std::numbers::pi) < 0.02 && std::abs(slope - 3) < 0.02 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
