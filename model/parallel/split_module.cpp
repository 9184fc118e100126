#include "base/text.hpp"
#include "model/parallel/split_linear.hpp"
#include "model/parallel/split_start.hpp"
#include "troupe/errors.hpp"

#include <ATen/ATen.h>
#include <torch/nn/module.h>

#include <numeric>

namespace troupe {

struct split_module::impl {
  std::shared_ptr<torch::nn::Module> module;
  tensor_group group;
  tensor_cuts cuts;
  std::shared_ptr<split_start> start; ///< None for a lone rank.
};

split_module::split_module(std::shared_ptr<torch::nn::Module> module, const split_plan& plan,
                           tensor_group group) {
  if (group.rank < 0 || group.rank >= group.size)
    throw input_error(c10::str("a tensor group of ", group.size, " has no rank ", group.rank));
  if (!module || !group.peers)
    throw input_error("splitting layers needs a module, and a function that gives the peers");
  const auto layers = match_plan(*module, plan, group.size);
  impl_ = std::make_shared<impl>(impl{std::move(module), std::move(group), cuts_of(layers)});
  if (impl_->group.size > 1)
    impl_->start = std::make_shared<split_start>(*impl_->module, layers, impl_->group);
  split_layers(layers, impl_->group, [start = impl_->start] {
    if (start)
      start->share(/*in_pass=*/true);
  });
}

split_module::split_module(std::shared_ptr<torch::nn::Module> module, const split_plan& plan,
                           collectives& peers)
    : split_module(std::move(module), plan,
                   {peers.rank(), peers.size(), [&peers]() -> collectives& { return peers; }}) {
  share_weights();
}

void split_module::share_weights() const {
  if (impl_->start)
    impl_->start->share(/*in_pass=*/false);
}

at::Tensor split_module::gather(const std::string& name, const at::Tensor& shard) const {
  share_weights();
  const auto found = impl_->cuts.find(name);
  if (found == impl_->cuts.end())
    return shard.detach().clone();
  const auto& cut = found->second;
  return cut.join(gather_along(checked_peers(impl_->group), shard, cut.dim)).contiguous();
}

tensor_map split_module::whole_tensors() const {
  tensor_map whole;
  for (const auto& [name, tensor] : state_dict_of(*impl_->module))
    whole[name] = gather(name, tensor);
  return whole;
}

void split_module::load_whole(const tensor_map& tensors) const {
  const at::NoGradGuard no_grad;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  for (const auto& [name, own] : state_dict_of(*impl_->module)) {
    const auto found = impl_->cuts.find(name);
    const auto* cut = found == impl_->cuts.end() ? nullptr : &found->second;
    auto shape = own.sizes().vec();
    if (cut != nullptr)
      shape[static_cast<size_t>(cut->dim)] = std::reduce(cut->sizes.begin(), cut->sizes.end());
    const auto given = tensors.find(name);
    if (given == tensors.end() || given->second.sizes() != shape)
      throw input_error(c10::str("the whole tensors have no ", printable(name), " of the shape ",
                                 at::IntArrayRef(shape)));
    copies.emplace_back(own, cut != nullptr ? cut->piece(given->second, impl_->group.rank)
                                            : given->second);
  }
  for (const auto& [own, given] : copies)
    own.copy_(given);
}

} // namespace troupe
