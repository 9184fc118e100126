// bin/gpu-check's check of worker groups: `group_check cuda`, or `cpu` to rehearse it. Two workers
// sum a tensor on their device, after one of them has died in the first attempt; on GPUs, also
// after one has spoilt its GPU. Then two groups of two train split layers through a graph.
#include "examples/graph/crossed_towers.hpp"
#include "tests/gpu_check/faults.hpp"
#include "troupe/executor.hpp"
#include "troupe/functions.hpp"
#include "troupe/program.hpp"

#include <ATen/ops/full.h>

#include <csignal>
#include <iostream>

namespace {

namespace self = troupe::this_worker;

at::Tensor sum_unless_doomed(int doomed, bool by_gpu) {
  if (::getpid() == doomed && by_gpu)
    troupe::testing::fail_assertion(self::device());
  else if (::getpid() == doomed)
    ::raise(SIGKILL);
  auto sum = at::full({1 << 20}, self::ranks().rank + 1.0, at::TensorOptions(self::device()));
  self::process_group().all_reduce(sum);
  return sum;
}

void check(bool cuda, bool by_gpu) {
  troupe::executor executor(
      troupe::cluster(),
      {.group = {.workers = 2, .cpus = 0, .gpus = cuda ? 0.5 : 0},
       .process_group = {{.backend = cuda ? "nccl" : "gloo", .timeout = std::chrono::minutes(2)}},
       .on_failure = troupe::failure_policy::replace_failed});
  executor.start();
  const auto before = executor.group().workers();
  for (const auto& sum : executor.execute<at::Tensor>("sum", before[1].pid(), by_gpu))
    if (!sum.eq(3).all().item<bool>())
      throw std::runtime_error("the sum is wrong");
  if (executor.failures() != 1 || before[0].lost() || !before[1].lost())
    throw std::runtime_error("not just the one worker was replaced");
}

void check_graph(bool cuda) {
  const troupe::cluster cluster;
  const auto group_from = [&](uint64_t seed) {
    return troupe::group_options{.workers = 2,
                                 .cpus = 0,
                                 .gpus = cuda ? 0.25 : 0,
                                 .worker_class = troupe::remote_call("tower", seed, 0.0)};
  };
  troupe::worker_group text(cluster, group_from(1));
  troupe::worker_group vision(cluster, group_from(2));
  text.start();
  vision.start();
  troupe::graph graph;
  const troupe::compiled_graph step(graph,
                                    crossed::add_step(graph, text.workers(), vision.workers()));
  std::cout << step.describe();
  crossed::network first(1);
  crossed::network second(2);
  for (int64_t rows = 1; rows <= 100; ++rows) {
    const auto input = at::randn({rows, 10});
    const auto wanted = at::mse_loss(first.forward(input), second.forward(input)).item<double>();
    for (const double loss : step.execute<std::vector<double>>(input))
      if (!(std::abs(loss / wanted - 1) < 1e-2))
        throw std::runtime_error("the graph's loss is wrong");
  }
}

} // namespace

int main(int argc, char** argv) {
  troupe::register_function("sum", sum_unless_doomed);
  crossed::register_tower();
  troupe::serve_if_worker();
  try {
    const bool cuda = argc > 1 && std::string_view(argv[1]) == "cuda";
    check(cuda, false);
    if (cuda)
      check(cuda, true);
    std::cout << "the sum is right, and the survivor was kept\n";
    check_graph(cuda);
    std::cout << "the graph's losses are right\n";
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
