#include "model/parallel/tensor_cuts.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/data/sample_order.hpp"
#include "model/parallel/split_linear.hpp"

#include <ATen/ATen.h>
#include <torch/nn/modules/linear.h>

#include <fnmatch.h>

namespace troupe {
namespace {

std::vector<int64_t> deal_features(const planned_layer& found, int ranks) {
  const bool columns = found.split.style == split_by::column;
  const auto width = found.layer->weight.size(columns ? 0 : 1);
  const auto unit = found.split.unit;
  const auto subject = c10::str("the layer ", in_quotes(found.name), " has ", width,
                                columns ? " outputs" : " inputs");
  if (unit < 1 || width % unit != 0)
    throw input_error(c10::str(subject, ", which cannot be split in units of ", unit));
  if (width / unit < ranks)
    throw input_error(c10::str(subject, unit > 1 ? c10::str(" in units of ", unit) : "",
                               ", too few to split among ", ranks, " ranks"));
  std::vector<int64_t> widths;
  widths.reserve(static_cast<size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank)
    widths.push_back(unit * index_range{0, width / unit}.part(rank, ranks).size());
  return widths;
}

void refuse_ties(const torch::nn::Module& module, const std::vector<planned_layer>& layers) {
  std::map<const void*, std::string> split;
  for (const auto& found : layers)
    for (const auto& item : found.layer->named_parameters(/*recurse=*/false))
      split.emplace(item.value().unsafeGetTensorImpl(), found.name + "." + item.key());
  for (const auto& item : module.named_parameters())
    if (const auto tie = split.find(item.value().unsafeGetTensorImpl());
        tie != split.end() && tie->second != item.key())
      throw input_error(printable(tie->second) + " cannot be split, since it is tied to " +
                        printable(item.key()));
}

bool is_named_by(const std::string& name, const layer_split& entry) {
  return ::fnmatch(entry.layers.c_str(), name.c_str(), 0) == 0;
}

} // namespace

at::Tensor tensor_cut::piece(const at::Tensor& whole, int part) const {
  if (owner)
    return part == *owner ? whole : whole.new_empty({0});
  return whole.split_with_sizes(sizes, dim).at(static_cast<size_t>(part));
}

at::Tensor tensor_cut::join(const std::vector<at::Tensor>& pieces) const {
  return owner ? pieces.at(static_cast<size_t>(*owner)) : at::cat(pieces, dim);
}

std::vector<planned_layer> match_plan(const torch::nn::Module& module, const split_plan& plan,
                                      int ranks) {
  if (plan.empty())
    throw input_error("the plan names no layer to split");
  std::vector<std::string> names;
  std::vector<planned_layer> layers;
  for (const auto& item : module.named_modules("", /*include_self=*/false)) {
    auto* layer = item.value()->as<torch::nn::Linear>();
    if (layer == nullptr)
      continue;
    names.push_back(item.key());
    const auto entry = std::ranges::find_if(
        plan, [&](const layer_split& each) { return is_named_by(item.key(), each); });
    if (entry == plan.end())
      continue;
    if (is_split(*layer))
      throw input_error("the layer " + in_quotes(item.key()) + " is split already");
    auto& found = layers.emplace_back(planned_layer{item.key(), layer, *entry});
    found.widths = deal_features(found, ranks);
  }
  for (const auto& entry : plan)
    if (std::ranges::none_of(names, [&](const auto& name) { return is_named_by(name, entry); }))
      throw input_error(c10::str(
          "the plan's ", in_quotes(entry.layers), " names no Linear layer; the module has ",
          names.empty() ? "none" : c10::str(names.size(), ", such as ", in_quotes(names.front())),
          did_you_mean(entry.layers, names)));
  refuse_ties(module, layers);
  return layers;
}

tensor_cuts cuts_of(const std::vector<planned_layer>& layers) {
  tensor_cuts cuts;
  for (const auto& found : layers) {
    const bool columns = found.split.style == split_by::column;
    cuts[found.name + ".weight"] = {.dim = columns ? 0 : 1, .sizes = found.widths};
    if (columns && found.layer->bias.defined())
      cuts[found.name + ".bias"] = {.sizes = found.widths};
  }
  return cuts;
}

tensor_cuts cuts_by_child(const std::vector<named_tensor>& state_dict,
                          const std::vector<std::string>& children) {
  std::map<const void*, std::set<size_t>> users;
  for (const auto& item : state_dict) {
    const auto child = std::ranges::find_if(
        children, [&](const std::string& each) { return item.name.starts_with(each + "."); });
    users[item.tensor.unsafeGetTensorImpl()].insert(static_cast<size_t>(child - children.begin()));
  }
  tensor_cuts cuts;
  for (const auto& [name, tensor] : state_dict)
    if (const auto& found = users.at(tensor.unsafeGetTensorImpl());
        found.size() == 1 && *found.begin() < children.size())
      cuts[name].owner = static_cast<int>(*found.begin());
  return cuts;
}

} // namespace troupe
