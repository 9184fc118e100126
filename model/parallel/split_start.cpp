#include "model/parallel/split_start.hpp"

#include "base/text.hpp"
#include "model/parallel/same_layout.hpp"
#include "model/parallel/split_linear.hpp"
#include "troupe/errors.hpp"

#include <ATen/ATen.h>
#include <torch/nn/module.h>

namespace troupe {
namespace {

/// Unless all ranks have one seed, gives them a new one that follows from rank 0's.
void share_seed(collectives& peers) {
  const auto own = at::globalContext().defaultGenerator(at::kCPU).current_seed();
  const auto seeds = at::cat(peers.all_gather(at::full({1}, static_cast<int64_t>(own), at::kLong)));
  // Rank 0's own would draw the numbers of the first weights again.
  if (seeds.ne(seeds[0]).any().item<bool>())
    at::manual_seed(static_cast<uint64_t>(seeds[0].item<int64_t>()) + 1);
}

} // namespace

split_start::split_start(const torch::nn::Module& module, const std::vector<planned_layer>& layers,
                         tensor_group group)
    : group_(std::move(group)) {
  const auto cuts = cuts_of(layers);
  std::vector<at::Tensor> tensors;
  for (const auto& [name, tensor] : state_dict_of(module)) {
    auto& added = unshared_.emplace_back(entry{name, tensors.emplace_back(tensor)});
    added.of_split_layer = std::ranges::any_of(layers, [&](const planned_layer& each) {
      return added.name == each.name + ".weight" || added.name == each.name + ".bias";
    });
    if (const auto cut = cuts.find(name); cut != cuts.end()) {
      added.cut = cut->second;
      added.whole = tensor.detach().cpu();
    }
  }
  layout_ = layout_mark(tensors);
  count_ = tensors.size();
}

void split_start::share(bool in_pass) {
  auto& peers = checked_peers(group_);
  const auto now = peers.connection();
  if (connection_ && !connection_->owner_before(now) && !now.owner_before(*connection_))
    return;
  const at::NoGradGuard no_grad;
  require_same_layout(peers, layout_);
  std::vector<int64_t> own(count_);
  std::ranges::transform(unshared_, own.begin(), [this](auto& each) { return mark_of(each); });
  const auto marks = at::stack(peers.all_gather(at::tensor(own, at::kLong))).cpu();
  const auto differs = marks.ne(marks[0]).any(0).logical_and(marks.ne(0).all(0));
  for (size_t index = 0; index < unshared_.size(); ++index) {
    if (!differs.const_data_ptr<bool>()[index])
      continue;
    if (in_pass && !unshared_[index].of_split_layer)
      throw input_error("the ranks have different first values of " +
                        printable(unshared_[index].name) +
                        ", which this pass may have used; call split_module::share_weights "
                        "before the first pass");
    take_from_rank_zero(peers, unshared_[index]);
  }
  share_seed(peers);
  unshared_.clear();
  connection_ = now;
}

int64_t split_start::mark_of(const entry& tensor) const {
  const auto now = tensor.own.detach().cpu().to_dense();
  if (tensor.cut && !now.equal(tensor.cut->piece(tensor.whole, group_.rank).to(now.dtype())))
    return 0;
  const auto first = (tensor.cut ? tensor.whole : now).contiguous();
  return static_cast<int64_t>(
      std::hash<std::string_view>()(
          {static_cast<const char*>(first.const_data_ptr()), first.nbytes()}) |
      1U);
}

void split_start::take_from_rank_zero(collectives& peers, entry& tensor) const {
  if (!tensor.cut)
    return peers.broadcast(tensor.own.detach(), 0);
  tensor.whole = tensor.whole.clone(); // The user may share its storage.
  peers.broadcast(tensor.whole, 0);
  tensor.own.copy_(tensor.cut->piece(tensor.whole, group_.rank));
}

} // namespace troupe
