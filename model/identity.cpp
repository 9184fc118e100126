#include "model/identity.hpp"

#include "config/text.hpp"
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

std::string describe_identity(const job_settings& job, const data_set& data,
                              const training_state& state) {
  std::string identity;
  const auto add = [&](const std::string& subject, const auto&... value) {
    identity += printable(c10::str(subject, identity_separator, value...)) + "\n";
  };
  const auto add_samples = [&](const std::string& key, const sample_set& set) {
    add(key, set.inputs.identity());
    if (set.labels)
      add(key + "-labels", set.labels->identity());
  };
  add("job.model", job.model);
  for (const auto& [key, value] : job.options.answers())
    add("model." + key, value);
  add("job.exact", job.exact ? c10::str("true, with ", job.shards, " shards") : "false");
  add("job.batch", job.batch);
  add("job.seed", job.seed);
  add("job.shuffle", job.shuffle ? "true" : "false");
  const auto* sgd = job.optimizer.momentum != 0 ? "sgd with momentum" : "sgd without momentum";
  add("optimizer.name", job.optimizer.name == optimizer_kind::adamw ? "adamw" : sgd);
  add_samples("data.train", data.train);
  if (data.test)
    add_samples("data.test", *data.test);

  std::map<const void*, std::string> first_names;
  for (const auto& [name, tensor] : state.state_dict()) {
    const auto [first, fresh] = first_names.emplace(tensor.unsafeGetTensorImpl(), name);
    if (fresh)
      add("the model's " + name, tensor.requires_grad() ? "trainable " : "untrained ",
          safetensors_type(tensor.scalar_type()), " [", c10::Join(", ", tensor.sizes()), "]");
    else
      add("the model's " + name, "tied to ", first->second);
  }
  return identity;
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
