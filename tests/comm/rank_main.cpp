// One rank of the conformance suite: comm_rank BACK_END. Like a worker, it takes orders on its main
// thread and computes on another, and serves one generation after another.
//
// Orders: "begin GENERATION RANK SIZE SCENARIO FOLDER", "fence", "abort".
// Reports: "ready", "unusable WHY", and "<GENERATION> WHAT" as a generation goes on.
//
// The order "worlds SCENARIO PROCESS SUPERVISOR" has it play a part among named worlds instead.

#include "actors/protocol/coordinator_client.hpp"
#include "base/errors.hpp"
#include "base/installation.hpp"
#include "net/comm/cuda_loader.hpp"
#include "tests/comm/folder_rendezvous.hpp"
#include "tests/comm/scenarios.hpp"
#include "tests/comm/world_scenarios.hpp"

#include <future>
#include <iostream>
#include <mutex>
#include <thread>

namespace troupe::testing {
namespace {

void say(const std::string& line) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::cout << line << '\n' << std::flush;
}

std::shared_ptr<communicator> make_for(const std::string& back_end, communicator_options options) {
  if (back_end == "tiered") { // Nodes of 2, 2, 2 and so on; with an odd size the last has 1.
    for (int rank = 0; rank < options.size; rank += 2)
      options.node_starts.push_back(rank);
    options.kind = backend::tcp;
    return make_communicator(options);
  }
  options.kind = backend_named(back_end).value();
  return make_communicator(options);
}

void play_among_worlds(const std::string& back_end) {
  world_stage on{.report = say};
  std::string scenario;
  std::string supervisor;
  std::cin >> scenario >> on.process >> supervisor;
  on.options = {.backend = back_end,
                .coordinator = &coordinator_at(parse_endpoint(supervisor)),
                .device = back_end == "nccl" ? at::Device(gpu_type(), 0) : at::Device(at::kCPU),
                .spare_cores = on.process == 0};
  try {
    play(scenario, on);
    say("<" + scenario + "> played cleanly");
  } catch (const std::exception& error) {
    say("<" + scenario + "> played wrongly: " + error.what());
  }
}

class membership {
public:
  membership(const std::string& back_end, std::istream& order) : on_gpu_(back_end == "nccl") {
    communicator_options options{.device = 0,
                                 .links = {.encrypts = std::getenv("TEST_IN_CLEAR") == nullptr}};
    std::string folder;
    order >> number_ >> options.rank >> options.size >> scenario_ >> std::ws;
    std::getline(order, folder);
    options.spare_cores = number_ % 2 == 0;
    keys_ = std::make_shared<folder_rendezvous>(folder);
    comm_ = make_for(back_end, options);
    compute_ = std::jthread([this] { compute(); });
  }

  void fence() {
    comm_->fence();
    report("fenced");
  }

  void abort() {
    keys_->abort();
    comm_->abort();
    abort_order_.set_value();
  }

private:
  void report(const std::string& what) const { say("<" + std::to_string(number_) + "> " + what); }

  std::string outcome() {
    try {
      comm_->connect(keys_);
      report("connected");
      play(scenario_, {*comm_, *keys_, on_gpu_, [this](const auto& what) { report(what); }});
      return "ok";
    } catch (const interrupted&) {
      return "interrupted";
    } catch (const communication_error& error) {
      return "error, suspect " + std::to_string(error.suspect()) + ": " + error.what();
    } catch (const std::exception& error) {
      return std::string("wrong: ") + error.what();
    }
  }

  void compute() {
    report("outcome " + outcome());
    aborted_.wait();
    comm_->close();
    if (on_gpu_)
      drain_device(0);
    report("closed");
  }

  bool on_gpu_;
  int number_ = 0;
  std::string scenario_;
  std::shared_ptr<folder_rendezvous> keys_;
  std::shared_ptr<communicator> comm_;
  std::promise<void> abort_order_;
  std::future<void> aborted_ = abort_order_.get_future();
  std::jthread compute_;
};

int serve(const std::string& back_end) {
  try {
    if (back_end == "nccl")
      load_cuda(cuda_module_file());
  } catch (const input_error& error) {
    say(std::string("unusable ") + error.what());
    return 2;
  }
  say("ready");
  std::unique_ptr<membership> current;
  for (std::string order; std::cin >> order;) {
    if (order == "begin")
      current = std::make_unique<membership>(back_end, std::cin);
    else if (order == "fence")
      current->fence();
    else if (order == "abort")
      current->abort();
    else if (order == "worlds")
      play_among_worlds(back_end);
  }
  return 0;
}

} // namespace
} // namespace troupe::testing

int main(int argc, char** argv) {
  std::cin.tie(nullptr);      // Or reading an order would flush what another thread is writing.
  std::jthread([] {}).join(); // TSan starts a thread of its own with the first: count it from here.
  return troupe::testing::serve(argc > 1 ? argv[1] : "");
}
