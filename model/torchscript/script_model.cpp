#include "model/torchscript/script_model.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/feed/token_windows.hpp"
#include "model/torchscript/named_loss.hpp"
#include "model/torchscript/script_module.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace troupe {
namespace {

bool chooses(model_options& options, const std::string& key, const std::string& word,
             const std::string& other, bool by_default) {
  const auto given = canonical_name(options.text(key, by_default ? word : other));
  if (given != word && given != other)
    throw input_error(
        fmt::format("model.{} must be {} or {}, not {}", key, word, other, in_quotes(given)));
  return given == word;
}

void refuse_fixed_mode(const script_file& file, model_options& options) {
  if (chooses(options, "fixed-mode", "refuse", "accept", true) && !file.fixed_operation.empty())
    throw input_error(
        fmt::format("job.model: the {} in {} has one mode for both training and scoring, as after "
                    "torch.jit.trace; export the module with torch.jit.script, or set "
                    "model.fixed-mode = accept",
                    file.fixed_operation, file.name));
}

/// What a module makes of a few samples of zeros.
struct trial {
  trial(const script_module& module, std::vector<int64_t> shape, at::ScalarType type) {
    shape.insert(shape.begin(), 0);
    try {
      // Two sizes, since a trace may have taken one for a constant.
      for (const int64_t samples : {2, 3}) {
        shape[0] = samples;
        outputs = module.try_out(at::zeros(shape, type));
        if (outputs.dim() == 0 || outputs.size(0) != samples || !outputs.is_floating_point())
          throw std::runtime_error(c10::str("forward must return a row of real numbers for each ",
                                            "sample, not ", outputs.dtype(), " ", outputs.sizes()));
      }
    } catch (const std::exception& error) {
      complaint = c10::str("job.model: the module fails on ", type, " inputs of the shape ",
                           at::IntArrayRef(shape), ": ", script_complaint(error));
    }
  }

  const at::Tensor& result() const {
    if (!complaint.empty())
      throw input_error(complaint);
    return outputs;
  }

  at::Tensor outputs;
  std::string complaint;
};

at::ScalarType real_type_of(const torch::nn::Module& module) {
  for (const auto& parameter : module.parameters())
    if (parameter.is_floating_point())
      return parameter.scalar_type();
  return at::kFloat;
}

/// Whether the module cuts off fractions, as one that begins with `x.long()` does.
bool drops_fractions(const script_module& module, std::vector<int64_t> shape) {
  shape.insert(shape.begin(), 2);
  const auto outputs_at = [&](double value) {
    return module.try_out(at::full(shape, value, real_type_of(module)));
  };
  try {
    const auto at_zero = outputs_at(0);
    return at_zero.equal(outputs_at(0.9)) && !at_zero.equal(outputs_at(1));
  } catch (const std::exception&) {
    return false;
  }
}

/// The trainer's own source would make real numbers of them.
source whole_rows(const tensor_map& files, const std::string& key) {
  if (!files.contains(key))
    return {};
  const auto get = [key, inputs = files.at(key),
                    labels = files.at(key + "-labels")](const at::Tensor& indices) {
    const auto rows = inputs.index({indices});
    if (rows.is_floating_point() && !rows.equal(rows.floor()))
      throw input_error("model.inputs is integer, but data." + key + " has fractions");
    return tensor_map{{"inputs", rows.to(at::kLong)}, {"targets", labels.index({indices})}};
  };
  return indexed_source{files.at(key).size(0), get};
}

model language_model(const std::shared_ptr<script_module>& module, const named_loss& loss,
                     const model_context& context) {
  const auto length = context.options.integer("context", 64, 1, 1 << 20);
  trial tokens(*module, {length}, at::kLong);
  if (!tokens.complaint.empty() && context.format == "text")
    tokens.complaint += "; if data.train is a table, set data.label-column";
  const auto& logits = tokens.result();
  if (!loss.takes_logits() || logits.dim() != 3 || logits.size(1) != length)
    throw input_error(c10::str("to learn from text or tokens, model.loss must be cross-entropy or ",
                               "nll, and the module must turn [samples, ", length, "] into ",
                               "[samples, ", length, ", vocabulary]; it gives ", logits.sizes()));
  model built{.module = module};
  if (!context.files.empty())
    add_token_windows(built, context, length, logits.size(2));
  built.predict = [=](const at::Tensor& tokens) { return module->forward(tokens); };
  built.forward = [=](const batch& samples) -> model_output {
    return {loss(module->forward(samples.inputs).flatten(0, 1), samples.targets.flatten())};
  };
  return built;
}

model labelled_model(const std::shared_ptr<script_module>& module, const named_loss& loss,
                     const model_context& context) {
  if (!context.files.empty() && !context.files.contains("train-labels"))
    throw input_error("model.loss needs labels; set data.train-labels, or for a table "
                      "data.label-column");
  const trial reals(*module, context.sample_shape, real_type_of(*module));
  const trial integers(*module, context.sample_shape, at::kLong);
  // Bytes would be divided by 255, and then all be cut to 0.
  const auto train = context.files.find("train");
  const bool bytes = train != context.files.end() && train->second.scalar_type() == at::kByte;
  const bool whole = chooses(
      context.options, "inputs", "integer", "real",
      integers.complaint.empty() &&
          (!reals.complaint.empty() || (bytes && drops_fractions(*module, context.sample_shape))));
  const auto outputs = (whole ? integers : reals).result();
  loss(outputs, at::zeros({outputs.size(0)}, at::kLong)); // Their shapes must fit.

  model built{.module = module, .classes = loss.classes_of(outputs)};
  if (whole) {
    built.train = whole_rows(context.files, "train");
    built.test = whole_rows(context.files, "test");
  }
  // A `squeeze()` at the end takes the first dimension of a single sample too.
  auto row = outputs.sizes().vec();
  row[0] = 1;
  const auto run = [=](const at::Tensor& inputs) {
    const auto results = module->forward(inputs);
    return inputs.size(0) == 1 ? results.reshape(row) : results;
  };
  built.predict = [=](const at::Tensor& inputs) { return loss.prediction(run(inputs)); };
  built.forward = [=, classifies = built.classes > 0](const batch& samples) -> model_output {
    const auto results = run(samples.inputs);
    return {loss(results, samples.targets), classifies ? loss.prediction(results) : at::Tensor()};
  };
  return built;
}

} // namespace

script_model make_script_model(const std::string& path, const model_context& context) {
  script_file file(path);
  const named_loss loss(context.options);
  refuse_fixed_mode(file, context.options);
  if (context.format.empty())
    throw input_error("the job has no training data; set data.train");
  auto name = fmt::format("TorchScript with the code {:08x}", file.code_checksum);
  const auto module = std::make_shared<script_module>(std::move(file));
  if (!context.sample_shape.empty())
    return {labelled_model(module, loss, context), std::move(name)};
  return {language_model(module, loss, context), std::move(name)};
}

} // namespace troupe
