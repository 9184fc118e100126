#include "model/parallel/split_linear.hpp"

#include "base/text.hpp"
#include "model/parallel/stand_in_weight.hpp"
#include "troupe/errors.hpp"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/nn/modules/linear.h>

#include <numeric>

namespace troupe {
namespace {

/// Dropout must draw alike on all ranks where they hold the same activations, and differently where
/// each holds its own, of which they may not have equally many. So a split layer seeds the
/// generator anew from the last seed, with a salt for the rank if its output is a shard.
void reseed(at::Device device, int rank, bool output_is_shard) {
  constexpr uint64_t salted = 0x5a17'ed00; // The high half of a seed that has the salt.
  const auto salt = static_cast<uint32_t>(rank + 1) * 0x9e37'79b9U;
  auto generator = at::globalContext().defaultGenerator(device);
  const std::lock_guard lock(generator.mutex());
  const auto last = generator.current_seed();
  // The CPU's generator uses only the low half. This step goes through all values of that.
  const auto common = static_cast<uint32_t>(last) ^ (last >> 32 == salted ? salt : 0);
  const uint32_t next = common * 0x2c92'77b5U + 0xac56'4b05U;
  generator.set_current_seed(output_is_shard ? salted << 32 | (next ^ salt) : next);
}

at::Tensor with_summed_gradient(const at::Tensor& input, const tensor_group& group);

/// Marks what all ranks hold alike although each has made only a part. Each part has the whole's
/// gradient, which thus enters the split layer from the other side; that matters in a second
/// backward pass.
at::Tensor joined(at::Tensor whole, const tensor_group& group) {
  if (whole.requires_grad())
    whole.register_hook([group](const at::Tensor& gradient) {
      return at::GradMode::is_enabled() && gradient.requires_grad()
                 ? with_summed_gradient(gradient, group)
                 : gradient;
    });
  return whole;
}

at::Tensor with_summed_gradient(const at::Tensor& input, const tensor_group& group) {
  auto entered = input.view_as(input);
  entered.register_hook([group](const at::Tensor& gradient) {
    const auto sum = gradient.clone(at::MemoryFormat::Contiguous);
    checked_peers(group).all_reduce(sum.detach());
    return joined(sum, group);
  });
  return entered;
}

/// Sums the gradient of an input that all ranks hold. Layers that follow each other on one input,
/// as an attention's query, key and value do, share one sum.
class shared_input {
public:
  at::Tensor enter(const at::Tensor& input, const tensor_group& group) {
    if (!at::GradMode::is_enabled() || !input.requires_grad())
      return input;
    if (!input.is_same(input_) || input._version() != version_) {
      input_ = input;
      version_ = input._version();
      entered_ = with_summed_gradient(input, group);
    }
    return entered_;
  }

  void forget() { input_ = entered_ = at::Tensor(); }

private:
  at::Tensor input_;
  int64_t version_ = 0;
  at::Tensor entered_;
};

struct split_layer {
  at::Tensor operator()(const at::Tensor& input) const {
    if (before_use)
      before_use();
    const bool columns = plan.split.style == split_by::column;
    if (plan.layer->is_training())
      reseed(input.device(), group.rank, columns && !plan.split.gathered);
    return columns ? by_column(input) : by_row(input);
  }

  at::Tensor by_column(const at::Tensor& input) const {
    auto own = at::linear(inputs->enter(input, group), weight, bias);
    if (!plan.split.gathered)
      return own;
    inputs->forget();
    auto pieces = gather_along(checked_peers(group), own, -1);
    pieces[static_cast<size_t>(group.rank)] = own;
    return joined(at::cat(pieces, -1), group);
  }

  at::Tensor by_row(at::Tensor input) const {
    const auto whole = std::reduce(plan.widths.begin(), plan.widths.end());
    if (input.size(-1) == whole)
      input = tensor_cut{-1, plan.widths}.piece(inputs->enter(input, group), group.rank);
    else if (input.size(-1) != weight.size(1))
      throw input_error(c10::str("the layer ", in_quotes(plan.name), " was given ", input.size(-1),
                                 " features, but takes all ", whole, " or this rank's ",
                                 weight.size(1), "; split the layer before it in the same units"));
    inputs->forget();
    const auto output = joined(at::linear(input, weight), group);
    checked_peers(group).all_reduce(output.detach());
    return bias.defined() ? output + bias : output;
  }

  planned_layer plan;
  tensor_group group;
  std::shared_ptr<shared_input> inputs;
  at::Tensor weight;
  at::Tensor bias;
  std::function<void()> before_use;
};

} // namespace

void split_layers(const std::vector<planned_layer>& layers, const tensor_group& group,
                  const std::function<void()>& before_use) {
  const auto cuts = cuts_of(layers);
  const auto inputs = std::make_shared<shared_input>();
  for (const auto& found : layers) {
    auto& layer = *found.layer;
    for (const auto& item : layer.named_parameters(/*recurse=*/false)) {
      const auto cut = cuts.find(found.name + "." + item.key());
      if (cut == cuts.end())
        continue;
      const auto& tensor = item.value();
      tensor.set_data(
          cut->second.piece(tensor.detach(), group.rank).clone(at::MemoryFormat::Contiguous));
      // These two have the old shape.
      tensor.mutable_grad().reset();
      if (auto* meta = torch::autograd::impl::get_autograd_meta(tensor))
        meta->grad_accumulator_.reset();
    }
    // The module's own list of parameters keeps the real tensors.
    const split_layer apply{found,     group, inputs, layer.weight, std::exchange(layer.bias, {}),
                            before_use};
    layer.weight = stand_in_weight(found.name, apply.weight, apply);
  }
}

bool is_split(const torch::nn::LinearImpl& layer) {
  return is_stand_in(layer.weight);
}

collectives& checked_peers(const tensor_group& group) {
  auto& peers = group.peers();
  if (peers.rank() != group.rank || peers.size() != group.size)
    throw input_error(c10::str("the layers were split for rank ", group.rank, " of ", group.size,
                               ", but are used by rank ", peers.rank(), " of ", peers.size()));
  return peers;
}

std::vector<at::Tensor> gather_along(collectives& peers, const at::Tensor& own, int64_t dim) {
  auto pieces = peers.all_gather(own.detach().transpose(0, dim).contiguous());
  for (auto& piece : pieces)
    piece = piece.to(own.device()).transpose(0, dim);
  return pieces;
}

} // namespace troupe
