// Times the graph of examples/graph, as bench/ray_graph.py does for Ray. Prints JSON.
#include "bench/stopwatch.hpp"
#include "examples/graph/crossed_towers.hpp"

#include <nlohmann/json.hpp>

#include <iostream>

namespace {

nlohmann::json measure() {
  const troupe::cluster cluster({.cpus = 4, .gpus = std::vector<int>()});
  troupe::worker_group text(cluster,
                            {.workers = 2, .worker_class = troupe::remote_call("tower", 1, 0.05)});
  troupe::worker_group vision(
      cluster, {.workers = 2, .worker_class = troupe::remote_call("tower", 2, 0.05)});
  text.start();
  vision.start();
  troupe::graph graph;
  const troupe::compiled_graph step(graph,
                                    crossed::add_step(graph, text.workers(), vision.workers()));

  torch::manual_seed(3);
  const auto input = torch::randn({32, 10});
  double loss = 0;
  const double seconds = troupe::bench::median_seconds(
      200, 1000, [&] { loss = step.execute<std::vector<double>>(input).front(); });
  return {{"execution", seconds}, {"loss", loss}};
}

} // namespace

int main() {
  crossed::register_tower();
  troupe::serve_if_worker();
  try {
    std::cout << measure() << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
