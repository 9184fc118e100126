// Two groups of workers, each with a network that is split among them, learn to agree.
#pragma once

#include <torch/nn/modules/linear.h>
#include <torch/utils.h>
#include <troupe/troupe.hpp>

namespace crossed {

struct network : torch::nn::Module {
  explicit network(uint64_t seed) {
    torch::manual_seed(seed);
    up = register_module("up", torch::nn::Linear(10, 100));
    down = register_module("down", torch::nn::Linear(100, 10));
  }

  torch::Tensor forward(const torch::Tensor& input) { return down(up(input).relu()); }

  torch::nn::Linear up = nullptr;
  torch::nn::Linear down = nullptr;
};

/// One worker's share of its group's network.
class tower {
public:
  tower(uint64_t seed, double rate)
      : network_(std::make_shared<network>(seed)), rate_(rate),
        split_(network_, {{"up", troupe::split_by::column}, {"down", troupe::split_by::row}},
               {troupe::this_worker::ranks().rank, troupe::this_worker::ranks().world_size,
                troupe::this_worker::process_group}) {
    network_->to(troupe::this_worker::device());
  }

  torch::Tensor forward(const torch::Tensor& input) {
    output_ = network_->forward(input.to(troupe::this_worker::device()));
    return output_.detach();
  }

  /// Moves towards what the workers of the other group have computed, and returns the loss.
  double backward(const std::vector<torch::Tensor>& others) {
    const auto loss = torch::mse_loss(output_, torch::stack(others).mean(0).to(output_.device()));
    network_->zero_grad();
    loss.backward();
    for (const auto& parameter : network_->parameters())
      parameter.detach().sub_(parameter.grad(), rate_);
    return loss.item<double>();
  }

  /// Those of the last backward pass, as the plain network would have them.
  troupe::tensor_map gradients() const {
    troupe::tensor_map whole;
    for (const auto& item : network_->named_parameters())
      whole[item.key()] = split_.gather(item.key(), item.value().grad());
    return whole;
  }

private:
  std::shared_ptr<network> network_;
  double rate_;
  troupe::split_module split_;
  torch::Tensor output_;
};

inline void register_tower() {
  troupe::register_function("read", [](const torch::Tensor& input) { return input; });
  troupe::register_class<tower, uint64_t, double>("tower")
      .method("forward", &tower::forward)
      .method("backward", &tower::backward)
      .method("gradients", &tower::gradients);
}

/// Adds a training step to `graph`, and returns each worker's loss.
inline troupe::graph_values add_step(troupe::graph& graph,
                                     const std::vector<troupe::worker_handle>& text,
                                     const std::vector<troupe::worker_handle>& vision) {
  const auto input = graph.call(text.front(), "read", graph.input());
  const auto of_text = graph.call_together(text, {"forward", "text forward"}, input);
  const auto of_vision = graph.call_together(vision, {"forward", "vision forward"}, input);
  auto losses = graph.call_together(text, {"backward", "text backward"}, of_vision);
  for (auto& loss : graph.call_together(vision, {"backward", "vision backward"}, of_text))
    losses.push_back(std::move(loss));
  return losses;
}

} // namespace crossed
