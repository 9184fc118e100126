#include "model/parallel/split_state.hpp"

#include <ATen/ATen.h>

namespace troupe {
namespace {

/// For "model.NAME" or "optimizer.MOMENT.NAME", the cut of NAME if it has one.
const tensor_cut* cut_of_content(const tensor_cuts& cuts, const std::string& content) {
  auto start = content.find('.') + 1;
  if (!content.starts_with("model."))
    start = content.find('.', start) + 1;
  const auto found = cuts.find(content.substr(start));
  return found == cuts.end() ? nullptr : &found->second;
}

} // namespace

whole_state::whole_state(const training_state& state) : counters_(state.counters) {
  for (const auto& [name, tensor] : state.contents())
    tensors_[name] = tensor;
  for (size_t slot = 0; slot < state.slots().size(); ++slot)
    updates_[state.slots()[slot].name] = counters_.updates[slot];
}

std::unique_ptr<training_state> whole_state::part(const torch::nn::Module& module,
                                                  const optimizer_settings& optimizer,
                                                  at::Device device, const tensor_cuts& cuts,
                                                  int index) const {
  std::set<std::string> names;
  for (const auto& [name, cut] : cuts)
    names.insert(name);
  auto state = std::make_unique<training_state>(module, optimizer, device, names);
  for (const auto& [name, tensor] : state->contents()) {
    const auto* cut = cut_of_content(cuts, name);
    tensor.copy_(cut != nullptr ? cut->piece(tensors_.at(name), index) : tensors_.at(name));
  }
  state->counters = counters_;
  for (size_t slot = 0; slot < state->slots().size(); ++slot)
    state->counters.updates[slot] = updates_.at(state->slots()[slot].name);
  return state;
}

tensor_map collect_parts(const training_state& state, const tensor_cuts& cuts,
                         communicator& model_group, int root_part) {
  auto own = state.contents();
  std::erase_if(own, [&](const auto& item) { return cut_of_content(cuts, item.name) == nullptr; });
  const bool collects = model_group.rank() == root_part;
  std::map<std::string, std::vector<at::Tensor>> pieces;
  for (int part = 0; part < model_group.size(); ++part) {
    if (part == root_part) {
      for (const auto& [name, tensor] : collects ? own : decltype(own)())
        pieces[name].push_back(tensor.cpu());
      continue;
    }
    for (const auto& [name, tensor] : transfer_tensors(model_group, part, collects, {own}).tensors)
      pieces[name].push_back(tensor);
  }
  tensor_map whole;
  for (auto& [name, each] : pieces)
    whole[name] = cut_of_content(cuts, name)->join(std::exchange(each, {}));
  return whole;
}

std::vector<named_tensor> whole_state_dict(const training_state& state, const tensor_map& whole) {
  auto tensors = state.state_dict();
  std::map<const void*, std::string> first_names;
  for (auto& [name, tensor] : tensors) {
    const auto& first = first_names.emplace(tensor.unsafeGetTensorImpl(), name).first->second;
    if (const auto found = whole.find("model." + first); found != whole.end())
      tensor = found->second;
  }
  return tensors;
}

} // namespace troupe
