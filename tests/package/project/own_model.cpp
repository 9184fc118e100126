#include <troupe/troupe.hpp>

#include <torch/nn/modules/linear.h>

namespace {

troupe::model make_linear(const troupe::model_context& context) {
  constexpr int64_t classes = 3;
  torch::nn::Linear layer(c10::multiply_integers(context.sample_shape), classes);
  const auto forward = [layer](const troupe::batch& samples) mutable -> troupe::model_output {
    const auto logits = layer->forward(samples.inputs.flatten(1));
    return {.loss = at::cross_entropy_loss(logits, samples.targets), .logits = logits};
  };
  return {.module = layer.ptr(), .forward = forward, .classes = classes};
}

} // namespace

int main(int argc, char** argv) {
  troupe::register_model("linear", make_linear);
  return troupe::run_program(argc, argv);
}
