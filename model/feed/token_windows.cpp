#include "model/feed/token_windows.hpp"

#include <ATen/ATen.h>

namespace troupe {
namespace {

/// A stretch of a text or token file.
struct token_run {
  std::string key; ///< The setting that names the file.
  at::Tensor tokens;
  int64_t start = 0; ///< Where in the file it begins.
  int64_t vocabulary = 0;

  int64_t size() const { return tokens.size(0); }

  /// `count` tokens as int64, all of them in the vocabulary.
  at::Tensor read(int64_t begin, int64_t count) const {
    auto piece = tokens.narrow(0, begin, count).to(at::kLong).contiguous();
    const auto* values = piece.const_data_ptr<int64_t>();
    for (int64_t at = 0; at < count; ++at)
      if (values[at] < 0 || values[at] >= vocabulary)
        throw input_error(c10::str(key, " has the token ", values[at], " at position ",
                                   start + begin + at, ", but the model's vocabulary is 0 to ",
                                   vocabulary - 1, "; make it as large as the tokenizer's",
                                   " (model.vocabulary for gpt)"));
    return piece;
  }

  /// Finds a wrong vocabulary before training starts. Of a large file it reads pieces from all
  /// over.
  void survey() const {
    constexpr int64_t piece = 1 << 16;
    constexpr int64_t most_pieces = 256;
    const auto stride = std::max(piece, size() / most_pieces);
    for (int64_t begin = 0; begin < size(); begin += stride)
      read(begin, std::min(piece, size() - begin));
  }
};

tensor_map shifted(const at::Tensor& windows) {
  return {{"inputs", windows.slice(-1, 0, -1)}, {"targets", windows.slice(-1, 1)}};
}

bool is_token_file(const at::Tensor& file) {
  return file.dim() == 1 && !file.is_floating_point();
}

bool has_tokens(const model_context& context) {
  const auto file = context.files.find("train");
  return file != context.files.end() && is_token_file(file->second) &&
         !context.files.contains("train-labels");
}

} // namespace

void add_token_windows(model& built, const model_context& context, int64_t length,
                       int64_t vocabulary) {
  if (!has_tokens(context))
    throw input_error("a language model needs a text or a token file in data.train, and no labels");
  token_run train{"data.train", context.files.at("train"), 0, vocabulary};
  auto test = train;
  const auto total = train.size();
  if (const auto given = context.files.find("test"); given != context.files.end()) {
    test = {"data.test", given->second, 0, vocabulary};
    if (!is_token_file(test.tokens))
      throw input_error("data.test must be a text or a token file, as data.train is");
    for (const auto* run : {&train, &test})
      if (run->size() <= length)
        throw input_error(c10::str(run->key, " has ", run->size(), " tokens, but needs more than ",
                                   length, ", which is model.context"));
  } else {
    test.start = total - total / 10;
    test.tokens = train.tokens.slice(0, test.start);
    train.tokens = train.tokens.slice(0, 0, test.start);
    if (test.size() <= length)
      throw input_error(c10::str("data.train has ", total, " tokens, but needs ", 10 * (length + 1),
                                 " for its last tenth to fill a window; lower model.context"));
  }
  train.survey();
  test.survey();

  built.train = function_source{[=](uint64_t /*seed*/, int64_t /*step*/, int64_t /*index*/) {
    // `randint` reduces 32 bits to a range below 2^28, which would favour the start of a file.
    const auto draw = at::empty({}, at::kLong).random_().item<int64_t>();
    return shifted(train.read(draw % (train.size() - length), length + 1));
  }};
  built.test =
      indexed_source{(test.size() - 1) / length, [=](const at::Tensor& indices) {
                       std::vector<at::Tensor> rows;
                       rows.reserve(indices.size(0));
                       for (const auto& index : indices.unbind())
                         rows.push_back(test.read(index.item<int64_t>() * length, length + 1));
                       return shifted(at::stack(rows));
                     }};
}

at::Tensor next_token_loss(const at::Tensor& logits, const at::Tensor& targets) {
  return at::cross_entropy_loss(logits.flatten(0, 1), targets.flatten());
}

} // namespace troupe
