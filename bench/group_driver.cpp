// Times a group's start and an empty call, as bench/peers/ray_driver.py does for Ray. Prints JSON.
#include "bench/stopwatch.hpp"
#include "troupe/executor.hpp"
#include "troupe/functions.hpp"
#include "troupe/program.hpp"

#include <nlohmann/json.hpp>

#include <iostream>

namespace {

using troupe::bench::median_seconds;
using troupe::bench::seconds_of;

constexpr int workers = 4;
constexpr int warm_up_calls = 500;
constexpr int timed_calls = 3000;

nlohmann::json measure() {
  const troupe::cluster cluster({.cpus = workers, .gpus = std::vector<int>()});
  nlohmann::json seconds;

  troupe::worker_group group(cluster, {.workers = workers});
  seconds["start"] = seconds_of([&] {
    group.start();
    group.execute("nothing");
  });
  seconds["call"] = median_seconds(warm_up_calls, timed_calls, [&] { group.execute("nothing"); });
  group.shutdown();

  troupe::executor executor(
      cluster, {.group = {.workers = workers}, .process_group = {{.backend = "gloo"}}});
  seconds["connected_start"] = seconds_of([&] {
    executor.start();
    executor.execute("nothing");
  });
  return seconds;
}

} // namespace

int main() {
  troupe::register_function("nothing", [] {});
  troupe::serve_if_worker();
  try {
    std::cout << measure() << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
