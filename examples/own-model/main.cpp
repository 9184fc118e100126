// A module, a data set and a loss, for troupe's trainer: tell three noisy spirals apart.
//
//   ./spirals run job.ini
#include <troupe/troupe.hpp>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>

#include <numbers>

namespace {

constexpr int64_t arms = 3;

/// Every worker makes the same points, since the generator has been seeded with `job.seed`.
troupe::tensor_map make_spirals(int64_t count) {
  const auto arm = torch::randint(arms, {count});
  const auto radius = torch::rand({count}) * 0.9 + 0.1;
  const auto angle = arm * (2 * std::numbers::pi / arms) + 6 * radius + 0.2 * torch::randn({count});
  return {{"inputs", torch::stack({radius * angle.cos(), radius * angle.sin()}, 1)}, // [count, 2]
          {"targets", arm}};
}

troupe::model make_model(const troupe::model_context& context) {
  const auto width = context.options.integer("width", 64, 1, 4096);
  torch::nn::Sequential net(torch::nn::Linear(2, width), torch::nn::ReLU(),
                            torch::nn::Linear(width, width), torch::nn::ReLU(),
                            torch::nn::Linear(width, arms));
  const auto scores = [net](const torch::Tensor& inputs) mutable { return net->forward(inputs); };
  const auto forward = [net](const troupe::batch& batch) mutable -> troupe::model_output {
    const auto logits = net->forward(batch["inputs"]); // [samples, arms]
    return {.loss = torch::cross_entropy_loss(logits, batch["targets"]), .logits = logits};
  };
  return {.module = net.ptr(),
          .forward = forward,
          .classes = arms,
          .train = troupe::from_tensors(make_spirals(20'000)),
          .test = troupe::from_tensors(make_spirals(2'000)),
          .predict = scores};
}

} // namespace

int main(int argc, char** argv) {
  troupe::register_model("spirals", make_model);
  return troupe::run_program(argc, argv);
}
