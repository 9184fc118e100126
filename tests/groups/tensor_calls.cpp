#include "tests/groups/tensor_calls.hpp"

#include "examples/graph/crossed_towers.hpp"

#include <torch/csrc/autograd/autograd.h>

#include <csignal>
#include <numeric>

namespace troupe::testing {
namespace {

using tensors = std::vector<at::Tensor>;

/// Each style feeds each other, and the widths do not divide among 2 or 4 ranks.
struct odd_network : torch::nn::Module {
  explicit odd_network(double drop = 0, int seed = 5) : dropout(drop) {
    torch::manual_seed(seed);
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
  const auto network = std::make_shared<odd_network>(0.5, this_worker::ranks().rank);
  const split_module split(network, odd_network::plan(), this_worker::process_group());
  tensors outputs;
  tensors masks;
  while (outputs.size() < 20) {
    outputs.push_back(network->forward(at::ones({2, 5}, at::kDouble)).detach());
    masks.push_back(network->own_mask);
  }
  return {at::stack(outputs), at::stack(masks)};
}

/// Splits a network whose seed is its rank, and returns its output with that of rank 0's plain one.
/// `how` says what is done before the pass.
tensors start_split(const std::string& how) {
  auto& peers = this_worker::process_group();
  const auto input = at::ones({2, 5}, at::kDouble);
  const auto plain = std::make_shared<odd_network>(0, how == "load" ? 7 : 0);
  const auto network = std::make_shared<odd_network>(0, peers.rank());
  if (how == "connect") {
    const split_module split(network, odd_network::plan(), peers);
    return {network->forward(input), plain->forward(input)};
  }
  const split_module split(network, odd_network::plan(),
                           {peers.rank(), peers.size(), this_worker::process_group});
  if (how == "share")
    split.share_weights();
  if (how == "load") {
    tensor_map weights;
    for (const auto& item : plain->named_parameters())
      weights[item.key()] = item.value();
    split.load_whole(weights);
  }
  return {network->forward(input), plain->forward(input)};
}

/// The same for a network of split layers alone, which the worker keeps from call to call.
tensors run_kept_split() {
  static const auto network = [] {
    auto made = std::make_shared<crossed::network>(this_worker::ranks().rank);
    const split_module split(made, {{"up", split_by::column}, {"down", split_by::row}},
                             {this_worker::ranks().rank, 2, this_worker::process_group});
    return made;
  }();
  return {network->forward(at::ones({10})), crossed::network(0).forward(at::ones({10}))};
}

/// Parameters of every kind that a mean of gradients has to get right.
struct mixed_replica : torch::nn::Module {
  explicit mixed_replica(int seed) {
    torch::manual_seed(seed);
    common = register_parameter("common", at::randn({3, 4}, at::kDouble).t());
    large = register_parameter("large", at::randn({1}).repeat({4'200'000}));
    of_rank_one = register_parameter("of_rank_one", at::randn({4}));
    table = register_parameter("table", at::randn({8, 2}));
    narrow = register_parameter("narrow", at::ones({}, at::kBFloat16));
    register_parameter("tied", common);
    register_parameter("unused", at::randn({2}));
    register_parameter("frozen", at::randn({2}), /*requires_grad=*/false);
    register_buffer("count", at::full({}, seed, at::kLong));
  }

  at::Tensor loss_of(int rank) const {
    const auto row =
        at::embedding(table, at::full({1}, rank, at::kLong), -1, false, /*sparse=*/true);
    const auto loss =
        (common.square().sum() + large[-1] + row.square().sum() + narrow) * (rank + 1);
    return rank == 1 ? loss + of_rank_one.square().sum() : loss;
  }

  at::Tensor common, large, of_rank_one, table, narrow;
};

/// For each tensor that has a gradient, its largest difference from that of one process which has
/// all ranks' samples. A rank without samples has a loss that is no number.
std::map<std::string, double> compare_average(const std::vector<double>& samples) {
  auto& peers = this_worker::process_group();
  const mixed_replica own(peers.rank());
  broadcast_weights(peers, own);
  const double count = samples.at(peers.rank());
  (own.loss_of(peers.rank()) * count / count).backward();
  average_gradients(peers, own, count);

  const mixed_replica lone(0);
  for (int rank = 0; rank < peers.size(); ++rank)
    (lone.loss_of(rank) * samples[rank] / std::reduce(samples.begin(), samples.end())).backward();
  std::map<std::string, double> errors{{"count", own.buffers()[0].item<double>()}};
  for (const auto& item : own.named_parameters())
    if (const auto& got = item.value().grad(); got.defined())
      errors[item.key()] =
          (got - lone.named_parameters()[item.key()].grad().to_dense()).abs().max().item<double>();
  return errors;
}

/// Averages the gradient of one parameter, which starts as `start`, or says why that is refused.
std::string average_one(const tensors& start, double weight) {
  auto& peers = this_worker::process_group();
  const auto parameter = start.at(peers.rank()).requires_grad_();
  (parameter.sum() * peers.rank()).backward();
  try {
    average_gradients(peers, {parameter}, weight);
  } catch (const input_error& error) {
    return error.what();
  }
  return parameter.grad().defined() ? c10::str(parameter.grad().mean().item<double>()) : "none";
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
  register_function("start_split", start_split);
  register_function("run_kept_split", run_kept_split);
  register_function("compare_average", compare_average);
  register_function("average_one", average_one);
  register_graph_calls();
  register_world_calls();
}

} // namespace troupe::testing
