#include "model/train/identity.hpp"

#include "model/feed/fixed_feed.hpp"
#include "model/tensors/tensor_file.hpp"

#include <c10/util/StringUtil.h>

#include <map>

namespace troupe {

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
  return lines + describe_tensors(state.state_dict());
}

} // namespace troupe
