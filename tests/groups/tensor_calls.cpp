#include "tests/groups/tensor_calls.hpp"

#include "examples/graph/crossed_towers.hpp"

#include <torch/csrc/autograd/autograd.h>

#include <csignal>

namespace troupe::testing {
namespace {

using tensors = std::vector<at::Tensor>;

/// Each style feeds each other, and the widths do not divide among 2 or 4 ranks.
struct odd_network : torch::nn::Module {
  explicit odd_network(double drop = 0) : dropout(drop) {
    torch::manual_seed(5);
    const auto add = [this](const char* name, int64_t from, int64_t to, bool bias = true) {
      return register_module(name,
                             torch::nn::Linear(torch::nn::LinearOptions(from, to).bias(bias)));
    };
    layers = {add("plain", 5, 6),  add("left", 6, 21), add("right", 6, 21, false),
              add("merge", 21, 7), add("wide", 7, 9),  add("narrow", 9, 3, false)};
    to(at::kDouble);
  }

  at::Tensor forward(const at::Tensor& input) {
    const auto shared = layers[0](input).tanh();
    const auto left = layers[1](shared);
    const auto gated = at::dropout(left.tanh() * layers[2](shared), dropout, true);
    own_mask = gated.flatten().slice(0, 0, 3).ne(0);
    const auto merged = at::dropout(layers[3](gated), dropout, true);
    return layers[5](layers[4](merged).tanh()) + merged.sum();
  }

  static split_plan plan() {
    return {{"left", split_by::column, 3},
            {"r*t", split_by::column, 3},
            {"merge", split_by::row, 3},
            {.layers = "wide", .gathered = true},
            {"narrow", split_by::row}};
  }

  double dropout;
  std::vector<torch::nn::Linear> layers;
  at::Tensor own_mask;
};

/// The largest difference from the plain network, in the output and in each gradient and weight.
std::map<std::string, double> compare_split(const std::vector<int64_t>& shape) {
  const auto plain = std::make_shared<odd_network>();
  const auto network = std::make_shared<odd_network>();
  const split_module split(network, odd_network::plan(), this_worker::process_group());
  for (const auto& parameter : plain->parameters())
    parameter.detach().uniform_(-1, 1);
  tensor_map weights;
  for (const auto& item : plain->named_parameters())
    weights[item.key()] = item.value();
  split.load_whole(weights);

  std::map<std::string, double> errors;
  const auto note = [&](const std::string& name, const at::Tensor& got, const at::Tensor& wanted) {
    errors[name] = got.sizes() == wanted.sizes() ? (got - wanted).abs().max().item<double>() : 1;
  };
  // The second pass is of a gradient penalty, and so goes backward twice. Gradients add up.
  const auto loss_of = [](int pass, const at::Tensor& output, const at::Tensor& input) {
    const auto loss = output.square().sum();
    return pass == 0 ? loss
                     : torch::autograd::grad({loss}, {input}, {}, true, true)[0].square().mean();
  };
  for (int pass = 0; pass < 2; ++pass) {
    const auto input = at::randn(shape, at::kDouble).requires_grad_();
    const auto copy = input.detach().clone().requires_grad_();
    const auto output = network->forward(input);
    const auto wanted = plain->forward(copy);
    loss_of(pass, output, input).backward();
    loss_of(pass, wanted, copy).backward();
    note("output", output, wanted);
    note("input's gradient", input.grad(), copy.grad());
  }
  for (const auto& item : network->named_parameters())
    note(item.key() + "'s gradient", split.gather(item.key(), item.value().grad()),
         weights.at(item.key()).grad());
  for (const auto& [name, tensor] : split.whole_tensors())
    note(name, tensor, weights.at(name));
  return errors;
}

/// The outputs of many passes with dropout, and which of this rank's own activations were kept.
std::pair<at::Tensor, at::Tensor> drop_split() {
  const auto network = std::make_shared<odd_network>(0.5);
  const split_module split(network, odd_network::plan(), this_worker::process_group());
  tensors outputs;
  tensors masks;
  while (outputs.size() < 20) {
    outputs.push_back(network->forward(at::ones({2, 5}, at::kDouble)).detach());
    masks.push_back(network->own_mask);
  }
  return {at::stack(outputs), at::stack(masks)};
}

void register_graph_calls() {
  register_function("stir", stir);
  register_function("stir_together", [](const at::Tensor& own, const tensors& more, int64_t salt) {
    auto& peers = this_worker::process_group();
    auto parts = peers.all_gather(own);
    parts.insert(parts.end(), more.begin(), more.end());
    return stir(parts, salt + peers.rank());
  });
  register_function(
      "gather", [](const at::Tensor& own) { return this_worker::process_group().all_gather(own); });
  register_function("spread", [](const tensors& parts) { return parts; });
  register_function("count_turns", [last = int64_t{0}](int64_t turn) mutable {
    if (turn != std::exchange(last, last + 1))
      throw std::runtime_error("executions overlap");
    return turn + 1;
  });
  register_function("turn_of", [](int64_t execution) { return 2 * execution; });
  // The input says which rank is to do what.
  register_function("sum_or_fail", [](const std::pair<int, std::string>& order) {
    auto& peers = this_worker::process_group();
    const auto& what = order.first == peers.rank() ? order.second : "";
    if (what == "throw")
      throw std::runtime_error("not today");
    if (what == "die")
      ::raise(SIGKILL);
    const auto sum = at::ones({what == "disagree" ? 3 : 2});
    if (what != "skip")
      peers.all_reduce(sum);
    return sum;
  });
  register_function("total",
                    [](const tensors& parts) { return at::cat(parts).sum().item<double>(); });
}

void register_world_calls() {
  register_function(
      "join", [](const std::string& name, int rank, int size) { join_world(name, rank, size); });
  register_function("sum_in", [](const std::string& name) {
    auto world = find_world(name);
    const auto sum = at::full({}, world.rank() + 1.0);
    world.all_reduce(sum);
    return std::pair(sum.item<double>(), world.backend());
  });
  register_function("leave", [](const std::string& name) { find_world(name).leave(); });
}

} // namespace

void register_tensor_calls() {
  crossed::register_tower();
  register_function("compare_split", compare_split);
  register_function("drop_split", drop_split);
  register_graph_calls();
  register_world_calls();
}

} // namespace troupe::testing
