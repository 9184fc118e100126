#include "model/apply/trained_model.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "config/values.hpp"
#include "model/data/decoded_data_set.hpp"
#include "model/registry/registry.hpp"
#include "model/tensors/load_weights.hpp"

#include <ATen/ATen.h>
#include <torch/nn/module.h>

#include <cstdio>

namespace troupe {
namespace {

/// Builds the model as its job did, from the job's own data.
void build_from_job(trained_model& trained, const apply_request& order) {
  auto job = parse_job(order.job);
  if (!order.script.empty())
    job.script = order.script;
  job.data.test = job.data.test_labels = "";
  job.data.trained_columns = trained_columns(order.weights);
  const decoded_data_set decoded(job.data);
  const auto files = open_files(job, decoded.paths());
  trained.built = build_model(job, context_for(job, files, {}));
  trained.made = recipe_of(job, files);
}

void build_from_recipe(trained_model& trained, const apply_request& order) {
  auto& made = trained.made = parse_recipe(order.recipe, "the model's description");
  if (!order.script.empty())
    made.script = order.script;
  std::error_code ignored;
  if (!made.script.empty() && !std::filesystem::exists(made.script, ignored))
    throw input_error("the TorchScript file " + printable(made.script) +
                      " is not there; name it with --script");
  auto job = job_of(made);
  trained.built = build_model(
      job, {job.options, made.sample_shape, {}, made.classes, {}, job.seed, made.data_format});
  if (job.model != made.model)
    remark("the code in " + made.script + " is not the code that was trained");
}

void carry_out(const apply_request& order) {
  const trained_model trained(order);
  const at::NoGradGuard no_grad;
  if (order.generates)
    write_sample(trained, order.sampling, order.output);
  else
    write_predictions(trained, order.prediction, order.output);
}

} // namespace

trained_model::trained_model(const apply_request& order) {
  const weights_file weights(order.weights);
  (order.recipe.empty() ? build_from_job : build_from_recipe)(*this, order);
  if (!built.predict)
    throw input_error("the model " + in_quotes(made.model) +
                      " cannot be applied; its factory must set model::predict");
  load_weights(weights, state_dict_of(*built.module), {},
               order.recipe.empty() ? "; give --set what the run was given" : "");
  built.module->eval();
}

at::Tensor trained_model::predict(const at::Tensor& inputs) const {
  auto outputs = built.predict(inputs);
  if (!outputs.defined() || outputs.dim() == 0 || outputs.size(0) != inputs.size(0))
    throw std::runtime_error("model::predict must return one row for each sample");
  return outputs;
}

int64_t trained_model::context() const {
  const auto given = made.options.find("context");
  if (!made.is_of_sequence() || given == made.options.end())
    throw input_error("this needs a model that has learnt from text or tokens and has a "
                      "model.context; " +
                      in_quotes(made.model) + " is not one");
  return as_integer({"model.context", given->second, recipe::file_name}, 1, INT64_MAX);
}

at::Tensor trained_model::token_logits(const at::Tensor& tokens) const {
  auto logits = predict(tokens);
  if (logits.dim() != 3 || logits.size(1) != tokens.size(1))
    throw input_error("a language model must predict [samples, length, vocabulary]");
  return logits;
}

void remark(const std::string& text) {
  std::fprintf(stderr, "troupe: %s\n", printable(text).c_str());
}

int run_apply_request() {
  try {
    const char* descriptor = std::getenv(apply_variable);
    const unique_fd file(descriptor == nullptr ? -1 : std::stoi(descriptor));
    ::unsetenv(apply_variable);
    carry_out(read_apply_request(file.get()));
    return 0;
  } catch (const std::exception& error) {
    const std::string_view text = error.what();
    remark(std::string(text.substr(0, text.find("\nException raised from"))));
    return dynamic_cast<const input_error*>(&error) != nullptr ? 2 : 1;
  }
}

} // namespace troupe
