#include "model/builtin/gpt.hpp"

#include "model/feed/token_windows.hpp"

#include <ATen/ATen.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <cmath>

namespace troupe {
namespace {

namespace nn = torch::nn;

struct gpt_sizes {
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t width = 0;
  int64_t context = 0;
  int64_t vocabulary = 0;
  double dropout = 0;
};

constexpr double first_spread = 0.02;

/// GPT-2's, which keeps the sum over all blocks as large as one term.
double residual_spread(const gpt_sizes& sizes) {
  return first_spread / std::sqrt(2 * sizes.layers);
}

template <class Layer>
Layer drawn(Layer layer, double spread = first_spread) {
  layer->weight.detach().normal_(0, spread);
  return layer;
}

nn::Linear projection(int64_t from, int64_t to, double spread = first_spread) {
  return drawn(nn::Linear(nn::LinearOptions(from, to).bias(false)), spread);
}

nn::LayerNorm layer_norm(int64_t width) {
  return nn::LayerNorm(nn::LayerNormOptions({width}));
}

/// Causal self-attention.
class gpt_attention : public nn::Module {
public:
  explicit gpt_attention(const gpt_sizes& sizes)
      : head_width_(sizes.width / sizes.heads), dropout_(sizes.dropout),
        query_(register_module("query", projection(sizes.width, sizes.width))),
        key_(register_module("key", projection(sizes.width, sizes.width))),
        value_(register_module("value", projection(sizes.width, sizes.width))),
        output_(register_module("output",
                                projection(sizes.width, sizes.width, residual_spread(sizes)))) {}

  at::Tensor forward(const at::Tensor& states) {
    const auto heads = [&](nn::Linear& layer) { // [samples, heads, length, head width]
      return layer(states).unflatten(2, {-1, head_width_}).transpose(1, 2);
    };
    const auto query = heads(query_);
    const auto key = heads(key_);
    const auto mixed = at::scaled_dot_product_attention(
        query, key, heads(value_), {}, is_training() ? dropout_ : 0, /*is_causal=*/true);
    return output_(mixed.transpose(1, 2).flatten(2));
  }

private:
  int64_t head_width_;
  double dropout_;
  nn::Linear query_, key_, value_, output_;
};

class gpt_feed_forward : public nn::Module {
public:
  explicit gpt_feed_forward(const gpt_sizes& sizes)
      : up_(register_module("up", projection(sizes.width, 4 * sizes.width))),
        down_(register_module("down",
                              projection(4 * sizes.width, sizes.width, residual_spread(sizes)))) {}

  at::Tensor forward(const at::Tensor& states) { return down_(at::gelu(up_(states))); }

private:
  nn::Linear up_, down_;
};

class gpt_block : public nn::Module {
public:
  explicit gpt_block(const gpt_sizes& sizes)
      : dropout_(sizes.dropout), norm1_(register_module("norm1", layer_norm(sizes.width))),
        attention_(register_module("attention", std::make_shared<gpt_attention>(sizes))),
        norm2_(register_module("norm2", layer_norm(sizes.width))),
        feed_forward_(register_module("feed_forward", std::make_shared<gpt_feed_forward>(sizes))) {}

  at::Tensor forward(at::Tensor states) {
    states = states + at::dropout(attention_->forward(norm1_(states)), dropout_, is_training());
    return states + at::dropout(feed_forward_->forward(norm2_(states)), dropout_, is_training());
  }

private:
  double dropout_;
  nn::LayerNorm norm1_;
  std::shared_ptr<gpt_attention> attention_;
  nn::LayerNorm norm2_;
  std::shared_ptr<gpt_feed_forward> feed_forward_;
};

class gpt_network : public nn::Module {
public:
  explicit gpt_network(const gpt_sizes& sizes)
      : dropout_(sizes.dropout),
        tokens_(register_module("tokens", drawn(nn::Embedding(sizes.vocabulary, sizes.width)))),
        positions_(register_module("positions", drawn(nn::Embedding(sizes.context, sizes.width)))),
        norm_(register_module("norm", layer_norm(sizes.width))) {
    const auto list = register_module("blocks", std::make_shared<nn::Module>("blocks"));
    for (int64_t layer = 0; layer < sizes.layers; ++layer)
      blocks_.push_back(
          list->register_module(std::to_string(layer), std::make_shared<gpt_block>(sizes)));
  }

  /// From [samples, length] to the logits of each next token, [samples, length, vocabulary].
  at::Tensor forward(const at::Tensor& tokens) {
    auto states = tokens_(tokens) + positions_->weight.narrow(0, 0, tokens.size(1));
    states = at::dropout(states, dropout_, is_training());
    for (const auto& block : blocks_)
      states = block->forward(states);
    return at::linear(norm_(states), tokens_->weight); // The embedding is the output layer too.
  }

private:
  double dropout_;
  nn::Embedding tokens_, positions_;
  nn::LayerNorm norm_;
  std::vector<std::shared_ptr<gpt_block>> blocks_;
};

} // namespace

model make_gpt(const model_context& context) {
  auto& options = context.options;
  const gpt_sizes sizes{.layers = options.integer("layers", 4, 1, 1024),
                        .heads = options.integer("heads", 4, 1, 1024),
                        .width = options.integer("width", 128, 1, 1 << 16),
                        .context = options.integer("context", 64, 1, 1 << 20),
                        .vocabulary = options.integer("vocabulary", 256, 2, 1 << 24),
                        .dropout = options.number("dropout", 0, 0, 1)};
  if (sizes.width % sizes.heads != 0)
    throw input_error(c10::str("model.width (", sizes.width,
                               ") must be a multiple of model.heads (", sizes.heads, ")"));
  model built;
  if (!context.files.empty())
    add_token_windows(built, context, sizes.context, sizes.vocabulary);
  const auto network = std::make_shared<gpt_network>(sizes);
  built.module = network;
  const auto head = sizes.width / sizes.heads;
  built.split = {{"*.attention.output", split_by::row, head},
                 {"*.attention.*", split_by::column, head},
                 {"*.feed_forward.up", split_by::column},
                 {"*.feed_forward.down", split_by::row}};
  built.predict = [=](const at::Tensor& tokens) { return network->forward(tokens); };
  built.forward = [=](const batch& samples) -> model_output {
    return {.loss = next_token_loss(network->forward(samples.inputs), samples.targets)};
  };
  return built;
}

} // namespace troupe
