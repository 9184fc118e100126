#include "model/builtin/two_tower.hpp"

#include <ATen/ATen.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <array>
#include <cmath>
#include <iterator>
#include <sstream>

namespace troupe {
namespace {

/// What comes before and after a class's name. Held-out images are matched with the first.
constexpr std::array<std::pair<const char*, const char*>, 4> caption_forms = {
    {{"a photo of a ", ""}, {"a small picture of a ", ""}, {"this is a ", ""}, {"one ", " alone"}}};

constexpr size_t most_caption_words = 64;

using word_list = std::vector<std::string>;

word_list words_in(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::vector<std::string> class_names(const model_context& context) {
  std::istringstream list(context.options.text("names", ""));
  std::vector<std::string> names;
  std::set<word_list> seen;
  for (std::string name; std::getline(list, name, ',');) {
    const auto words = words_in(name);
    if (words.empty() || words.size() > most_caption_words || !seen.insert(words).second)
      throw input_error(c10::str("model.names must all differ and have 1 to ", most_caption_words,
                                 " words each, but number ", names.size() + 1, " does not"));
    names.push_back(name);
  }
  if (std::ssize(names) < context.classes)
    throw input_error(c10::str("model.names has ", names.size(), " names, but the labels have ",
                               context.classes, " classes; name each, with commas in between"));
  return names;
}

/// The numbers of each caption's words, from 1 and padded with 0: [classes, forms, length].
at::Tensor caption_table(const std::vector<std::string>& names) {
  std::map<std::string, int64_t> vocabulary;
  std::vector<at::Tensor> captions;
  for (const auto& name : names) {
    for (const auto& [before, after] : caption_forms) {
      std::vector<int64_t> numbers;
      for (const auto& word : words_in(before + name + after))
        numbers.push_back(vocabulary.emplace(word, vocabulary.size() + 1).first->second);
      captions.push_back(at::tensor(numbers, at::kLong));
    }
  }
  return at::pad_sequence(captions, /*batch_first=*/true).unflatten(0, {std::ssize(names), -1});
}

/// Two layers, which end in a vector of length one.
class unit_encoder : public torch::nn::Module {
public:
  unit_encoder(int64_t features, int64_t hidden, int64_t width)
      : fc1_(register_module("fc1", torch::nn::Linear(features, hidden))),
        fc2_(register_module("fc2", torch::nn::Linear(hidden, width))) {}

  at::Tensor forward(const at::Tensor& features) {
    const auto vectors = fc2_(fc1_(features).relu_());
    return vectors / vectors.norm(2, -1, /*keepdim=*/true).clamp_min(1e-6);
  }

private:
  torch::nn::Linear fc1_, fc2_;
};

class caption_encoder : public unit_encoder {
public:
  caption_encoder(int64_t vocabulary, int64_t width)
      : unit_encoder(width, width, width),
        words_(register_module("words", torch::nn::Embedding(vocabulary, width))) {}

  /// From the words' numbers, [captions, length], to [captions, width].
  at::Tensor read(const at::Tensor& captions) {
    const auto present = captions.ne(0).unsqueeze(2);
    return forward((words_(captions) * present).sum(1) / present.sum(1));
  }

private:
  torch::nn::Embedding words_;
};

/// Each image should pick the captions of its class from the batch, and each caption the images.
at::Tensor contrastive_loss(const at::Tensor& similarities, const at::Tensor& labels) {
  const auto matches = labels.unsqueeze(0).eq(labels.unsqueeze(1)).to(similarities.scalar_type());
  const auto wanted = matches / matches.sum(1, /*keepdim=*/true);
  return (at::cross_entropy_loss(similarities, wanted) +
          at::cross_entropy_loss(similarities.t(), wanted)) /
         2;
}

} // namespace

model make_two_tower(const model_context& context) {
  if (context.sample_shape.empty() || context.classes < 2)
    throw input_error("two-tower needs images in data.train, with labels of two classes or more");
  const auto hidden = context.options.integer("hidden", 256, 1, 1 << 20);
  const auto width = context.options.integer("width", 64, 1, 1 << 16);
  const auto table = caption_table(class_names(context));

  const auto module = std::make_shared<torch::nn::Module>("two-tower");
  const auto image = module->register_module(
      "image",
      std::make_shared<unit_encoder>(c10::multiply_integers(context.sample_shape), hidden, width));
  const auto text = module->register_module(
      "text", std::make_shared<caption_encoder>(table.max().item<int64_t>() + 1, width));
  // CLIP's start and limit.
  const auto log_scale = module->register_parameter("log_scale", at::full({}, -std::log(0.07)));
  const auto scale = [=] { return log_scale.exp().clamp_max(100); };
  // It is copied to a GPU once: a recorded pass could not do that.
  const auto table_on = [placed = std::make_shared<at::Tensor>(table)](at::Device device) {
    return *placed = placed->to(device);
  };
  const auto all_classes = [=](at::Device device) { // [classes, width]
    return text->read(table_on(device).select(1, 0));
  };

  const auto encode_images = [=](const batch& samples) {
    return image->forward(samples.inputs.flatten(1));
  };
  // A training sample has one caption of its class. A held-out one has a caption of each class.
  const auto encode_captions = [=](const batch& samples) {
    const auto& labels = samples.targets;
    if (!samples.training)
      return all_classes(labels.device()).expand({labels.size(0), -1, -1});
    const auto forms = at::randint_like(labels, std::ssize(caption_forms));
    return text->read(table_on(labels.device()).index({labels, forms}));
  };
  const auto join = [=](const tensor_map& encoded, const batch& samples) -> model_output {
    const auto images = scale() * encoded.at("image");
    const auto& captions = encoded.at("text");
    if (samples.training)
      return {.loss = contrastive_loss(images.matmul(captions.t()), samples.targets)};
    const auto logits = captions.matmul(images.unsqueeze(2)).squeeze(2); // [samples, classes]
    return {.loss = at::cross_entropy_loss(logits, samples.targets), .logits = logits};
  };
  return {.module = module,
          .classes = table.size(0),
          .predict =
              [=](const at::Tensor& inputs) {
                return scale() *
                       image->forward(inputs.flatten(1)).matmul(all_classes(inputs.device()).t());
              },
          .towers = {{"image", encode_images}, {"text", encode_captions}},
          .join = join};
}

} // namespace troupe
