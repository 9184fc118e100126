#include "model/registry/tower_model.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/feed/rows.hpp"

#include <torch/nn/module.h>

namespace troupe {

at::Tensor encode_with(const tower& one, const batch& samples) {
  auto encoded = one.encode(samples);
  if (!encoded.defined() || !encoded.is_floating_point() || encoded.dim() == 0 ||
      encoded.dim() > most_encoded_dims ||
      encoded.size(0) != count_rows(samples.tensors, "the batch"))
    throw std::runtime_error(c10::str("the tower ", in_quotes(one.name),
                                      " must give real numbers with one row for each sample, in ",
                                      most_encoded_dims, " dimensions at most"));
  return encoded;
}

batch labels_only(batch samples, const at::Tensor& targets) {
  samples.inputs = at::Tensor();
  samples.targets = targets;
  samples.tensors.clear();
  if (targets.defined())
    samples.tensors["targets"] = targets;
  return samples;
}

std::vector<std::string> names_of_towers(const std::vector<tower>& towers) {
  std::vector<std::string> names;
  names.reserve(towers.size());
  for (const auto& one : towers)
    names.push_back(one.name);
  return names;
}

void join_towers(model& built) {
  if (built.forward || !built.join)
    throw input_error("a model with towers must have a join function, and no forward function");
  const auto children = built.module->named_children();
  const auto names = names_of_towers(built.towers);
  for (const auto& one : built.towers)
    if (!one.encode || !children.contains(one.name) || std::ranges::count(names, one.name) > 1)
      throw input_error("the tower " + in_quotes(one.name) +
                        " needs an encode function, and a child of the module with that name, "
                        "which no other tower has");
  built.forward = [towers = built.towers, join = built.join](const batch& samples) {
    tensor_map encoded;
    for (const auto& one : towers)
      encoded[one.name] = encode_with(one, samples);
    return join(encoded, labels_only(samples, samples.targets));
  };
}

} // namespace troupe
