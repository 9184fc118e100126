#include "model/apply/prediction_data.hpp"
#include "model/apply/prediction_table.hpp"
#include "model/apply/trained_model.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cmath>

namespace troupe {
namespace {

/// How well predictions agree with labels.
class prediction_score {
public:
  explicit prediction_score(bool classifies) : classifies_(classifies) {}

  void add(const at::Tensor& outputs, const at::Tensor& labels) {
    if (!labels.defined())
      return;
    count_ += labels.size(0);
    if (classifies_) {
      const auto logits = outputs.flatten(1).to(at::kDouble);
      const auto classes = labels.to(at::kLong);
      loss_ += at::cross_entropy_loss(logits, classes, {}, at::Reduction::Sum).item<double>();
      right_ += logits.argmax(1).eq(classes).sum().item<double>();
      return;
    }
    if (outputs.numel() != labels.numel())
      throw input_error("--labels needs a model that predicts one value for each sample");
    loss_ +=
        (outputs.flatten().to(at::kDouble) - labels.to(at::kDouble)).square().sum().item<double>();
  }

  void report(const char* unit) const {
    if (count_ == 0)
      return;
    const auto count = static_cast<double>(count_);
    remark(classifies_ ? fmt::format("{} {}: loss {:.4f}, accuracy {:.4f}", count_, unit,
                                     loss_ / count, right_ / count)
                       : fmt::format("{} {}: root mean squared error {:.5g}", count_, unit,
                                     std::sqrt(loss_ / count)));
  }

private:
  bool classifies_;
  int64_t count_ = 0;
  double loss_ = 0;
  double right_ = 0;
};

/// A class that has no name goes by its number.
std::vector<std::string> names_of_classes(std::vector<std::string> names, int64_t classes) {
  names.resize(std::min(names.size(), static_cast<size_t>(classes)));
  while (std::ssize(names) < classes)
    names.push_back(std::to_string(names.size()));
  return names;
}

void predict_samples(const trained_model& trained, const prediction_order& order, int output) {
  const auto classes = trained.built.classes;
  const prediction_data data(trained, order);
  prediction_table table(order, output, names_of_classes(trained.made.class_names, classes),
                         data.ids());
  prediction_score score(classes > 0);
  for (int64_t begin = 0; begin < data.size(); begin += order.batch) {
    const auto count = std::min(order.batch, data.size() - begin);
    const auto outputs = trained.predict(data.inputs(begin, count));
    table.add(outputs);
    score.add(outputs, data.labels(begin, count));
  }
  table.finish();
  score.report("samples");
}

/// One row for each token, about the one that follows it. The file is cut into windows as the
/// held-out part of a job's text is.
void predict_tokens(const trained_model& trained, const prediction_order& order, int output) {
  if (!order.labels.empty())
    throw input_error("a language model takes no labels; it is scored on the file's next tokens");
  if (!order.id_column.empty())
    throw input_error("--id-column needs a table, and a language model reads none");
  const auto length = trained.context();
  const auto vocabulary = trained.token_logits(at::zeros({1, 1}, at::kLong)).size(2);
  const auto file = open_tokens(trained.made, order.data);
  prediction_table table(order, output, names_of_classes({}, vocabulary));
  prediction_score score(true);
  for (int64_t begin = 0; begin < file.size(0);) {
    const auto left = file.size(0) - begin;
    const auto width = std::min(length, left);
    const auto count = width * std::max<int64_t>(1, std::min(order.batch, left) / width);
    const auto tokens = file.slice(0, begin, begin + count + 1).to(at::kLong);
    if (const auto bad = (tokens.lt(0) | tokens.ge(vocabulary)).nonzero(); bad.numel() > 0)
      throw input_error(fmt::format("{}: the token at position {} is not in the model's "
                                    "vocabulary, which is 0 to {}",
                                    printable(order.data), begin + bad[0].item<int64_t>(),
                                    vocabulary - 1));
    const auto logits =
        trained.token_logits(tokens.narrow(0, 0, count).view({-1, width})).flatten(0, 1);
    table.add(logits);
    score.add(logits.narrow(0, 0, tokens.size(0) - 1), tokens.slice(0, 1));
    begin += count;
  }
  table.finish();
  score.report("tokens");
}

} // namespace

void write_predictions(const trained_model& trained, const prediction_order& order, int output) {
  (trained.made.is_of_sequence() ? predict_tokens : predict_samples)(trained, order, output);
}

} // namespace troupe
