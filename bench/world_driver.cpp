// Times send and receive through one of 8 open worlds, through a lone world, and through the bare
// connection that lies under a world. Prints JSON.
#include "bench/stopwatch.hpp"
#include "net/comm/transport.hpp"
#include "net/tensor/tensor_buffer.hpp"
#include "troupe/troupe.hpp"

#include <ATen/ops/zeros.h>
#include <nlohmann/json.hpp>

#include <iostream>

namespace troupe::bench {
namespace {

constexpr int open_worlds = 8;
constexpr int turns = 61;

/// Two members swap their keys through a world.
class keys_by_world final : public rendezvous {
public:
  explicit keys_by_world(world pair) : pair_(std::move(pair)) {}

  void put(const std::string& key, const std::string& value) override {
    known_[key] = value;
    for (const auto& text : {key, value}) {
      const auto bytes = at::zeros({std::ssize(text)}, at::kByte);
      text.copy(static_cast<char*>(bytes.data_ptr()), text.size());
      pair_.start_send(bytes, 1 - pair_.rank());
    }
  }

  std::string get(const std::string& key) override {
    const auto next = [this] {
      const auto bytes = pair_.receive(1 - pair_.rank());
      return std::string(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes());
    };
    while (!known_.contains(key)) {
      const auto name = next();
      known_[name] = next();
    }
    return known_[key];
  }

private:
  world pair_;
  std::map<std::string, std::string> known_;
};

/// Runs in both workers, and returns the median seconds for one tensor in each way.
std::map<std::string, double> race(const std::string& backend_name, int64_t bytes, int count) {
  const int rank = this_worker::ranks().rank;
  int joined = 0;
  const auto join = [&] {
    return join_world(c10::str(backend_name, " ", bytes, " ", ++joined), rank, 2, {backend_name});
  };
  auto used = join();
  const communicator_options options{.rank = rank, .size = 2, .spare_cores = true, .channels = 2};
  const auto bare =
      backend_name == "tcp" ? make_tcp_transport(options) : make_shared_memory_transport(options);
  bare->connect(std::make_shared<keys_by_world>(join()));
  used.barrier();
  find_world(c10::str(backend_name, " ", bytes, " ", joined)).leave();

  const auto tensor = at::zeros({bytes / 4});
  const byte_transfer transfer{1 - rank, rank == 0, buffer_of(tensor).bytes()};
  const auto by_bare = [&] { bare->exchange(channel::messages, {&transfer, 1}, {}); };
  const auto by_world = [&] { rank == 0 ? used.send(tensor, 1) : used.receive(tensor, 0); };
  std::map<std::string, std::vector<double>> times;
  const auto time = [&](const char* way, const auto& move) {
    for (const bool counts : {false, true}) {
      used.barrier();
      const double seconds = seconds_of([&] {
        for (int index = 0; index < count; ++index)
          move();
        used.barrier();
      });
      if (counts)
        times[way].push_back(seconds / count);
    }
  };
  for (int turn = 0; turn < turns; ++turn) {
    time("bare", by_bare);
    time("lone", by_world);
    std::vector<world> others;
    while (others.size() + 1 < open_worlds) {
      others.emplace_back(join()).barrier();
      others.back().start_receive(1 - rank);
    }
    time("among", by_world);
    for (const auto& each : others)
      each.leave();
  }
  used.leave();
  bare->interrupt();
  bare->close();
  std::map<std::string, double> medians;
  for (const auto& [way, seconds] : times)
    medians[way] = median(seconds);
  return medians;
}

nlohmann::json measure() {
  worker_group pair(cluster({.cpus = 2, .gpus = std::vector<int>()}), {.workers = 2});
  pair.start();
  auto races = nlohmann::json::array();
  for (const std::string name : {"shared-memory", "tcp"}) {
    for (const auto& [bytes, count] : {std::pair(4'000, 400), {400'000, 100}, {4'000'000, 10}}) {
      auto& row = races.emplace_back(
          pair.execute<std::map<std::string, double>>("race", name, bytes, count).back());
      row["backend"] = name;
      row["bytes"] = bytes;
    }
  }
  return {{"races", races}};
}

} // namespace
} // namespace troupe::bench

int main() {
  troupe::register_function("race", troupe::bench::race);
  troupe::serve_if_worker();
  try {
    std::cout << troupe::bench::measure() << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
