// Compiles one training step of two groups into a graph, and executes it a thousand times.
#include "crossed_towers.hpp"

#include <iostream>

namespace {

bool train() {
  const troupe::cluster cluster;
  const auto group_from = [](uint64_t seed) {
    return troupe::group_options{
        .workers = 2, .cpus = 0.25, .worker_class = troupe::remote_call("tower", seed, 0.05)};
  };
  troupe::worker_group text(cluster, group_from(1));
  troupe::worker_group vision(cluster, group_from(2));
  text.start();
  vision.start();

  troupe::graph graph;
  const troupe::compiled_graph step(graph,
                                    crossed::add_step(graph, text.workers(), vision.workers()));
  std::cout << step.describe();

  // Several executions are under way at once.
  std::vector<troupe::future<std::vector<double>>> losses;
  while (losses.size() < 1000)
    losses.push_back(step.execute_async<std::vector<double>>(torch::randn({32, 10})));
  const double first = losses.front().get().front();
  const double last = losses.back().get().front();
  std::cout << "the loss fell from " << first << " to " << last << '\n';
  return last < first / 2;
}

} // namespace

int main() {
  crossed::register_tower();
  troupe::serve_if_worker();
  try {
    return train() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
