#include "model/identity.hpp"

#include "config/text.hpp"
#include "model/feed/fixed_feed.hpp"
#include "model/tensor_file.hpp"

#include <c10/util/StringUtil.h>

#include <map>
#include <sstream>

namespace troupe {
namespace {

constexpr std::string_view identity_separator = " = ";

/// Subjects and their values, in order.
std::vector<std::pair<std::string, std::string>> split_identity(const std::string& identity) {
  std::vector<std::pair<std::string, std::string>> facts;
  std::istringstream lines(identity);
  for (std::string line; std::getline(lines, line);)
    if (const auto at = line.rfind(identity_separator); at != std::string::npos)
      facts.emplace_back(line.substr(0, at), line.substr(at + identity_separator.size()));
  return facts;
}

} // namespace

std::string identity_line(const std::string& subject, const std::string& value) {
  return printable(c10::str(subject, identity_separator, value)) + "\n";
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
  return lines + describe_tensors(state.state_dict());
}

std::string spell_difference(const std::string& first, const std::string& first_place,
                             const std::string& second, const std::string& second_place) {
  auto facts = split_identity(first);
  const auto second_facts = split_identity(second);
  const std::map<std::string, std::string> in_first(facts.begin(), facts.end());
  const std::map<std::string, std::string> in_second(second_facts.begin(), second_facts.end());
  facts.insert(facts.end(), second_facts.begin(), second_facts.end());
  for (const auto& fact : facts) {
    const auto value_in = [&](const auto& values) -> std::string {
      const auto found = values.find(fact.first);
      return found == values.end() ? "missing" : found->second;
    };
    if (value_in(in_first) != value_in(in_second))
      return printable(c10::str(fact.first, " is ", value_in(in_first), " ", first_place, ", but ",
                                value_in(in_second), " ", second_place));
  }
  return "the model's tensors come in one order " + first_place + ", and another " + second_place;
}

} // namespace troupe
