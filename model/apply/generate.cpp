#include "model/apply/safe_text.hpp"
#include "model/apply/trained_model.hpp"

#include "base/errors.hpp"
#include "config/values.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <sstream>

namespace troupe {
namespace {

constexpr int64_t byte_values = 256;

std::vector<int64_t> tokens_of(std::string prompt, bool text, int64_t vocabulary) {
  std::vector<int64_t> tokens;
  if (text) {
    for (const unsigned char byte : prompt) {
      if (byte >= vocabulary)
        throw input_error(c10::str("--prompt has the byte ", int{byte},
                                   ", but the model's vocabulary is 0 to ", vocabulary - 1));
      tokens.push_back(byte);
    }
    return tokens;
  }
  std::ranges::replace(prompt, ',', ' ');
  std::istringstream words(prompt);
  for (std::string word; words >> word;)
    tokens.push_back(as_integer({"each word of --prompt", word, "the model has learnt from tokens"},
                                0, vocabulary - 1));
  return tokens;
}

/// The logits of the token that follows `window`.
at::Tensor next_logits(const trained_model& trained, const std::vector<int64_t>& window) {
  return trained.token_logits(at::tensor(window).unsqueeze(0))[0][-1].to(at::kDouble);
}

int64_t draw_token(const at::Tensor& logits, const sampling_order& order, at::Generator& random) {
  const auto best = logits.max().item<double>();
  if (!std::isfinite(best))
    throw std::runtime_error("the model's outputs are not finite");
  if (order.temperature == 0)
    return logits.argmax().item<int64_t>();
  const auto [values, tokens] =
      logits.topk(order.top_k == 0 ? logits.size(0) : std::min(order.top_k, logits.size(0)));
  const auto weights = ((values - best) / order.temperature).exp();
  return tokens[weights.multinomial(1, false, random).item<int64_t>()].item<int64_t>();
}

/// Prints tokens as text or as numbers.
class sample_printer {
public:
  sample_printer(int output, bool text, bool raw) : output_(output), text_(text), raw_(raw) {}

  void print(int64_t token) {
    const auto byte = static_cast<char>(token);
    if (!text_)
      put((last_ == '\n' ? "" : " ") + std::to_string(token));
    else
      put(raw_ ? std::string(1, byte) : safe_.add(byte));
  }

  void finish() {
    put(safe_.finish());
    if (last_ != '\n' && !raw_)
      put("\n");
  }

private:
  void put(const std::string& bytes) {
    write_all(output_, bytes, "cannot write to standard output");
    last_ = bytes.empty() ? last_ : bytes.back();
  }

  int output_;
  bool text_;
  bool raw_;
  char last_ = '\n';
  safe_text safe_;
};

} // namespace

void write_sample(const trained_model& trained, const sampling_order& order, int output) {
  const auto longest = trained.context();
  const bool text = trained.made.data_format == "text";
  const auto vocabulary =
      std::min(next_logits(trained, {0}).size(0), text ? byte_values : INT64_MAX);

  auto window = tokens_of(order.prompt, text, vocabulary);
  sample_printer printer(output, text, order.raw);
  for (const auto token : window)
    printer.print(token);
  if (window.empty())
    window = {text && vocabulary > '\n' ? '\n' : 0};
  auto random = at::detail::createCPUGenerator(order.seed);
  for (int64_t count = 0; count < order.length; ++count) {
    window.erase(window.begin(), window.end() - std::min<int64_t>(longest, std::ssize(window)));
    window.push_back(
        draw_token(next_logits(trained, window).slice(0, 0, vocabulary), order, random));
    printer.print(window.back());
  }
  printer.finish();
}

} // namespace troupe
