#include "troupe/replicas.hpp"

#include "model/parallel/same_layout.hpp"
#include "troupe/errors.hpp"

#include <ATen/ATen.h>
#include <torch/nn/module.h>

#include <cmath>
#include <map>
#include <unordered_set>

namespace troupe {
namespace {

/// Leaves out those that hold nothing, and the further names of a tied one.
std::vector<at::Tensor> each_once(const std::vector<at::Tensor>& tensors) {
  std::unordered_set<const void*> seen;
  std::vector<at::Tensor> all;
  for (const auto& each : tensors)
    if (each.defined() && each.numel() > 0 && seen.insert(each.unsafeGetTensorImpl()).second)
      all.push_back(each);
  return all;
}

bool adds_gradient(const at::Tensor& parameter, double weight) {
  return weight > 0 && parameter.grad().defined();
}

/// What all members have, summed.
struct replica_census {
  double weight = 0;
  at::Tensor users; ///< For each parameter, how many members add a gradient.
};

replica_census take_census(collectives& peers, const std::vector<at::Tensor>& parameters,
                           double weight) {
  const auto count = std::ssize(parameters);
  std::vector<double> uses;
  std::vector<at::Tensor> firsts;
  for (const auto& each : parameters) {
    uses.push_back(adds_gradient(each, weight) ? 1 : 0);
    firsts.push_back(each.as_strided({1}, {1}).to(parameters.front().device(), at::kDouble));
  }
  const auto values = at::cat(firsts).cpu();
  const auto sums = at::cat(
      {at::tensor(uses, at::kDouble), values, values.square(), at::full({1}, weight, at::kDouble)});
  peers.all_reduce(sums);

  // Workers on different hardware may round differently, so only a gap of 1% counts.
  const auto parts = sums.split(count);
  const auto power = parts[2].sum().item<double>() / peers.size();
  const auto variance = power - (parts[1] / peers.size()).square().sum().item<double>();
  if (variance * peers.size() > 1e-4 * power)
    throw input_error("the ranks have different weights, so the mean of their gradients fits "
                      "none; call troupe::broadcast_weights before the first step");
  return {parts[3].item<double>(), parts[0]};
}

/// Sums these parameters' gradients, of which this member's count by `share`, in one operation.
void average_bucket(collectives& peers, const std::vector<at::Tensor>& bucket, at::ScalarType type,
                    double share) {
  std::vector<int64_t> sizes;
  int64_t total = 0;
  for (const auto& each : bucket)
    total += sizes.emplace_back(each.numel());
  const auto sum = at::zeros({total}, at::device(bucket.front().device()).dtype(type));
  const auto pieces = sum.split_with_sizes(sizes);
  for (size_t index = 0; index < bucket.size(); ++index)
    if (const auto& each = bucket[index]; adds_gradient(each, share))
      pieces[index].view_as(each).copy_(each.grad().to_dense());
  peers.all_reduce(sum.mul_(share));
  for (size_t index = 0; index < bucket.size(); ++index) {
    auto& gradient = bucket[index].mutable_grad();
    if (!gradient.defined() || gradient.layout() != at::kStrided)
      gradient = at::empty_like(bucket[index]);
    gradient.copy_(pieces[index].view_as(gradient));
  }
}

} // namespace

void broadcast_weights(collectives& peers, const torch::nn::Module& module) {
  auto tensors = module.parameters();
  std::ranges::copy(module.buffers(), std::back_inserter(tensors));
  tensors = each_once(tensors);
  require_same_layout(peers, layout_mark(tensors));
  for (const auto& each : tensors)
    peers.broadcast(each.detach(), 0);
}

void average_gradients(collectives& peers, const std::vector<at::Tensor>& parameters,
                       double weight) {
  constexpr int64_t bucket_elements = int64_t{4} << 20U;
  if (!std::isfinite(weight) || weight < 0)
    throw input_error(c10::str("average_gradients needs a weight of 0 or more, not ", weight));
  const auto all = each_once(parameters);
  if (all.empty())
    throw input_error("average_gradients was given no parameter; register the module's layers");
  if (std::ranges::any_of(all, &at::Tensor::is_complex))
    throw input_error("only the gradients of real parameters can be averaged");
  const at::NoGradGuard no_grad;
  require_same_layout(peers, layout_mark(all));
  const auto census = take_census(peers, all, weight);

  std::map<at::ScalarType, std::vector<at::Tensor>> by_type;
  for (size_t index = 0; index < all.size(); ++index) {
    if (census.users.const_data_ptr<double>()[index] > 0)
      by_type[c10::promoteTypes(all[index].scalar_type(), at::kFloat)].push_back(all[index]);
    else
      all[index].mutable_grad().reset();
  }
  for (const auto& [type, used] : by_type) {
    for (auto next = used.begin(); next != used.end();) {
      std::vector<at::Tensor> bucket;
      for (int64_t elements = 0; next != used.end() && elements < bucket_elements; ++next)
        elements += bucket.emplace_back(*next).numel();
      average_bucket(peers, bucket, type, weight / census.weight);
    }
  }
}

void average_gradients(collectives& peers, const torch::nn::Module& module, double weight) {
  average_gradients(peers, module.parameters(), weight);
}

} // namespace troupe
