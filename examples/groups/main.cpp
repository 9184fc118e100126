// Estimates pi on a group of workers. The program is both the driver and its workers.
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

double estimate_pi() {
  const troupe::cluster cluster;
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

} // namespace

int main() {
  troupe::register_class<dart_board, uint64_t>("dart_board")
      .method("throw_darts", &dart_board::throw_darts)
      .method("estimate", &dart_board::estimate);
  troupe::serve_if_worker();

  try {
    const double pi = estimate_pi();
    std::cout << "pi is about " << pi << '\n';
    return std::abs(pi - std::numbers::pi) < 0.02 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
