// Prints the seconds that all of a job's workers together take to draw one shuffled epoch.

#include "model/data/sample_order.hpp"

#include <cstdlib>
#include <ctime>
#include <iostream>

/// The argument is the number of workers.
int main(int argc, char** argv) {
  constexpr int64_t samples = 10'000'000;
  constexpr int64_t batch = 8192;
  const int64_t workers = argc == 2 ? std::strtoll(argv[1], nullptr, 10) : 0;
  const auto start = std::clock();
  int64_t sum = 0;
  for (int64_t rank = 0; rank < workers; ++rank) {
    const troupe::sample_order order(samples, batch, /*seed=*/1, /*shuffle=*/true);
    std::vector<int64_t> share;
    for (int64_t step = 0; step < order.steps_per_epoch(); ++step) {
      order.select(step, troupe::index_range{0, order.batch_size(step)}.part(rank, workers), share);
      for (const auto sample : share)
        sum += sample;
    }
  }
  std::cout << static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC << '\n';
  return sum == samples * (samples - 1) / 2 ? 0 : 1;
}
