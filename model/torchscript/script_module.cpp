#include "model/torchscript/script_module.hpp"

#include "base/errors.hpp"

#include <ATen/ATen.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <cstdio>

namespace troupe {
namespace {

at::Tensor run_script(torch::jit::Module& module, const at::Tensor& inputs) {
  // The optimizer fuses operations after some runs, so a newcomer would compute other bits.
  const torch::jit::GraphOptimizerEnabledGuard as_written(false);
  const auto output = module.forward({inputs});
  if (!output.isTensor())
    throw std::runtime_error("forward must return one tensor, not " + output.type()->repr_str());
  return output.toTensor();
}

} // namespace

script_module::script_module(script_file file)
    : torch::nn::Module("TorchScript"), file_(std::move(file)) {
  if (file_.module.parameters().size() == 0)
    throw input_error("job.model: the module in " + file_.name + " has no parameters; export it " +
                      "without torch.jit.freeze or optimize_for_inference, and not as a function");
  mirror(file_.module, *this, "");
  script_module::train(true);
}

void script_module::mirror(const torch::jit::Module& part, torch::nn::Module& copy,
                           const std::string& prefix) {
  if (part.is_training() || !file_.module.is_training())
    trained_parts_.push_back(part);
  const auto type = part.type();
  for (size_t slot = 0; slot < type->numAttributes(); ++slot) {
    const auto& name = type->getAttributeName(slot);
    const auto value = part.attr(name);
    if (value.isModule())
      mirror(value.toModule(), *copy.register_module(name, std::make_shared<Module>(name)),
             prefix + name + ".");
    if (!value.isTensor() || !value.toTensor().defined())
      continue;
    const auto& tensor = value.toTensor();
    // TorchScript forgets that a buffer was registered with persistent=False.
    const auto& keys = file_.state_dict_keys;
    if (type->is_parameter(slot)) {
      copy.register_parameter(name, tensor, tensor.requires_grad());
    } else if (type->is_buffer(slot) && (!keys || keys->contains(prefix + name))) {
      copy.register_buffer(name, tensor);
      if (file_.assigned.contains(name))
        assigned_buffers_.push_back({part, name, tensor});
    } else {
      constants_.push_back({part, name, tensor});
    }
  }
}

void script_module::train(bool on) {
  Module::train(on);
  for (auto& part : trained_parts_)
    if (part.hasattr("training"))
      part.setattr("training", on);
}

at::Tensor script_module::forward(const at::Tensor& inputs) {
  if (std::exchange(constants_device_, inputs.device()) != inputs.device())
    for (auto& [owner, name, tensor] : constants_)
      owner.setattr(name, tensor.to(inputs.device()));
  // The script gets copies, since backward may need the values that it replaces.
  for (auto& [owner, name, tensor] : assigned_buffers_)
    owner.setattr(name, tensor.clone());
  at::Tensor output;
  try {
    output = run_script(file_.module, inputs);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what()); // The traceback, for the log.
    throw std::runtime_error(script_complaint(error));
  }
  for (auto& [owner, name, tensor] : assigned_buffers_)
    tensor.set_data(owner.attr(name).toTensor().detach());
  return output;
}

at::Tensor script_module::try_out(const at::Tensor& inputs) const {
  const at::NoGradGuard no_grad;
  auto copy = file_.module.deepcopy();
  copy.eval();
  return run_script(copy, inputs);
}

} // namespace troupe
