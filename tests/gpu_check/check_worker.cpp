// The worker program of bin/gpu-check: the built-in models and a loop, which misbehave on request.
// A request is a file in the folder that TEST_FAULTS names.
//
// Given the CUDA module's file, it prints the libraries that loading it has brought in.
#include "model/builtin/cnn.hpp"
#include "model/builtin/gpt.hpp"
#include "model/builtin/mlp.hpp"
#include "model/builtin/two_tower.hpp"
#include "net/comm/cuda_loader.hpp"
#include "tests/gpu_check/faults.hpp"
#include "troupe/loop.hpp"
#include "troupe/program.hpp"

#include <ATen/ATen.h>
#include <ATen/DeviceAccelerator.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>

#include <fstream>
#include <iostream>
#include <link.h>
#include <thread>
#include <unistd.h>

namespace troupe::testing {
namespace {

std::filesystem::path request(const std::string& name) {
  const char* folder = std::getenv("TEST_FAULTS");
  return std::filesystem::path(folder != nullptr ? folder : "/nonexistent") / name;
}

/// Takes a request to this process, and leaves the proof that it has.
bool fires(const std::string& fault) {
  const auto file = request(c10::str(fault, "-", ::getpid()));
  return ::rename(file.c_str(), (file.string() + ".fired").c_str()) == 0;
}

void obey_requests(int64_t step, int rank, at::Device device) {
  // A GPU would finish the job before a replacement has started.
  if (int64_t from = 0; std::ifstream(request("slow-from")) >> from && step >= from)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  if (fires("stray") ||
      std::filesystem::exists(request(c10::str("stray-on-rank-", rank, "-at-", step))))
    write_to_illegal_address(device);
  if (fires("stray-in-destructor"))
    [&]() noexcept { write_to_illegal_address(device), drain_device(device.index()); }();
  if (fires("assert"))
    fail_assertion(device);
  // In this generation and the next.
  static int losses_to_come = 0;
  if (fires("lose-contact"))
    losses_to_come = 2;
  if (losses_to_come > 0)
    throw communication_error(c10::str("as the check wished; ", --losses_to_come, " to come"));
}

void print_measures(at::Device device) {
  const char* interface = std::getenv("NCCL_SOCKET_IFNAME");
  std::cout << "interface " << (interface != nullptr ? interface : "none") << '\n';
  if (!device.is_cpu())
    std::cout << "peak " << at::accelerator::getDeviceStats(device.index()).reserved_bytes[0].peak
              << '\n';
}

model obedient(model built) {
  const auto obey = [](const batch& samples) {
    if (samples.training)
      obey_requests(samples.step, samples.rank, samples.inputs.device());
    else if (std::filesystem::exists(request("measure")))
      print_measures(samples.inputs.device());
  };
  if (built.forward)
    built.forward = [=, inner = built.forward](const batch& samples) {
      return obey(samples), inner(samples);
    };
  for (auto& each : built.towers)
    each.encode = [=, inner = each.encode](const batch& samples) {
      return obey(samples), inner(samples);
    };
  return built;
}

void train_in_own_loop(loop& job) {
  namespace nn = torch::nn;
  const auto& files = job.context().files;
  nn::Module network;
  auto first = network.register_module("first", nn::Linear(784, 128));
  auto norm = network.register_module("norm", nn::BatchNorm1d(128));
  auto last = network.register_module("last", nn::Linear(128, 10));
  job.wrap(network);
  torch::optim::AdamW optimizer(network.parameters(), 1e-3);
  job.keep("optimizer", optimizer);
  job.use_samples(files.at("train").size(0));

  const auto logits_of = [&](const at::Tensor& images) {
    const auto hidden = first->forward(images.to(job.device()).flatten(1) / 255);
    return last->forward(norm->forward(hidden).relu());
  };
  const auto labels_of = [&](const std::string& key) {
    return files.at(key).flatten().to(at::kLong);
  };
  job.on_finish([&](step& now) {
    const at::NoGradGuard no_grad;
    network.eval();
    const auto logits = logits_of(files.at("test")).cpu();
    const auto labels = labels_of("test-labels");
    now.report_score(at::cross_entropy_loss(logits, labels).item<double>(),
                     logits.argmax(1).eq(labels).to(at::kDouble).mean().item<double>());
  });
  job.run([&, labels = labels_of("train-labels")](step& now) {
    obey_requests(now.number(), now.rank(), job.device());
    network.train();
    const auto chosen = now.samples();
    auto loss = at::cross_entropy_loss(logits_of(files.at("train").index_select(0, chosen)),
                                       labels.index_select(0, chosen).to(job.device()));
    optimizer.zero_grad();
    loss.backward();
    now.average_gradients();
    optimizer.step();
    return loss;
  });
}

void print_libraries(const char* module) {
  try {
    load_cuda(module);
  } catch (const input_error& error) {
    std::cout << "refused " << error.what() << '\n';
  }
  ::dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void*) {
        std::cout << "loaded " << object->dlpi_name << '\n';
        return 0;
      },
      nullptr);
}

} // namespace
} // namespace troupe::testing

int main(int argc, char** argv) {
  using namespace troupe;
  // As many programs begin. It has libtorch look for its CUDA half, once and for all.
  at::manual_seed(0);
  if (argc == 2) {
    testing::print_libraries(argv[1]);
    return 0;
  }
  for (const auto& [name, make] : std::map<std::string, model_factory>{
           {"mlp", make_mlp}, {"cnn", make_cnn}, {"gpt", make_gpt}, {"two-tower", make_two_tower}})
    register_model(
        name, [make](const model_context& context) { return testing::obedient(make(context)); });
  register_loop("own-loop", testing::train_in_own_loop);
  return run_worker();
}
