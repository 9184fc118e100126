#include "model/train/identity.hpp"

#include "model/feed/fixed_feed.hpp"
#include "model/tensors/runtime.hpp"
#include "model/tensors/tensor_file.hpp"

#include <ATen/ATen.h>
#include <c10/util/StringUtil.h>
#include <fmt/format.h>

#include <map>
#include <sstream>

namespace troupe {
namespace {

constexpr std::string_view samples_subject = "a sum over some samples of ";

/// With few digits, since unlike processors round differently. Empty if the source gives other
/// samples each time, or none just now.
std::string sum_of_samples(const indexed_source& samples) try {
  constexpr int64_t most = 8;
  const auto count = std::min(samples.size, most);
  const auto indices = at::arange(count).mul_(samples.size / count);
  const auto once = [&] {
    const random_stream numbers(0, at::kCPU);
    double sum = 0;
    for (const auto& [name, tensor] : samples.get(indices.clone()))
      sum += mixed_sum(tensor.nan_to_num(1, 2, 3));
    return fmt::format("{:.4g}", sum);
  };
  const auto first = once();
  return first == once() ? first : "";
} catch (const std::exception&) {
  return {}; // The step that needs these samples will tell.
}

} // namespace

double mixed_sum(const at::Tensor& tensor) {
  const auto values = tensor.detach().to_dense().to(at::kDouble).flatten();
  return values.dot(at::arange(values.numel(), values.options()).cos_()).item<double>();
}

std::string describe_samples(const std::string& role, const source& samples) {
  const auto* indexed = std::get_if<indexed_source>(&samples);
  const auto sum = indexed != nullptr && indexed->size > 0 ? sum_of_samples(*indexed) : "";
  return sum.empty() ? "" : identity_line(c10::str(samples_subject, "the ", role, " source"), sum);
}

std::string with_samples_as_in(const std::string& identity, const std::string& other) {
  std::string kept;
  std::istringstream lines(identity);
  for (std::string line; std::getline(lines, line);)
    if (!line.starts_with(samples_subject) ||
        other.find(line.substr(0, line.find('='))) != std::string::npos)
      kept += line + "\n";
  return kept;
}

std::string describe_job(const job_settings& job) {
  auto lines = identity_line("job.model", job.model);
  for (const auto& [key, value] : job.options.answers())
    lines += identity_line("model." + key, value);
  return lines +
         identity_line("job.exact",
                       job.exact ? c10::str("true, with ", job.shards, " shards") : "false") +
         identity_line("job.batch", std::to_string(job.batch)) +
         identity_line("job.seed", std::to_string(job.seed)) +
         identity_line("job.shuffle", job.shuffle ? "true" : "false");
}

std::string describe_files(const std::optional<data_set>& files) {
  std::string lines;
  const auto add = [&](const std::string& key, const sample_set& set) {
    lines += identity_line(key, set.inputs.identity());
    if (set.labels)
      lines += identity_line(key + "-labels", set.labels->identity());
  };
  if (files)
    add("data.train", files->train);
  if (files && files->test)
    add("data.test", *files->test);
  return lines;
}

std::string describe_tensors(const std::vector<named_tensor>& state_dict) {
  std::string lines;
  std::map<const void*, std::string> first_names;
  for (const auto& [name, tensor] : state_dict) {
    const auto [first, fresh] = first_names.emplace(tensor.unsafeGetTensorImpl(), name);
    lines += identity_line("the model's " + name,
                           fresh ? c10::str(tensor.requires_grad() ? "trainable " : "untrained ",
                                            safetensors_type(tensor.scalar_type()), " [",
                                            c10::Join(", ", tensor.sizes()), "]")
                                 : "tied to " + first->second);
  }
  return lines;
}

std::string describe_identity(const job_settings& job, const std::optional<data_set>& files,
                              const model& built, const training_state& state) {
  const auto* sgd = job.optimizer.momentum != 0 ? "sgd with momentum" : "sgd without momentum";
  auto lines =
      describe_job(job) +
      identity_line("optimizer.name", job.optimizer.name == optimizer_kind::adamw ? "adamw" : sgd) +
      describe_files(files);
  if (!std::holds_alternative<std::monostate>(built.train))
    lines += identity_line("the train source", describe_source(built.train));
  if (!std::holds_alternative<std::monostate>(built.test))
    lines += identity_line("the test source", describe_source(built.test));
  return lines + describe_samples("train", built.train) + describe_samples("test", built.test) +
         describe_tensors(state.state_dict());
}

} // namespace troupe
