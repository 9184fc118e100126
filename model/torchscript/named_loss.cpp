#include "model/torchscript/named_loss.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <ATen/ATen.h>

namespace troupe {

named_loss::named_loss(model_options& options) : name_(canonical_name(options.text("loss", ""))) {
  const std::vector<std::string> names = {"cross-entropy", "nll", "binary-cross-entropy",
                                          "mse",           "l1",  "huber"};
  const auto found = std::ranges::find(names, name_);
  if (found == names.end())
    throw input_error(
        c10::str("a TorchScript model needs model.loss to be one of ", c10::Join(", ", names),
                 name_.empty() ? "" : ", not " + in_quotes(name_) + did_you_mean(name_, names)));
  kind_ = static_cast<kind>(found - names.begin());
}

int64_t named_loss::classes_of(const at::Tensor& outputs) const {
  if (kind_ == kind::binary_cross_entropy)
    return 2;
  return takes_logits() && outputs.dim() == 2 ? outputs.size(1) : 0;
}

at::Tensor named_loss::prediction(const at::Tensor& outputs) const {
  if (kind_ != kind::binary_cross_entropy)
    return outputs;
  const auto odds = outputs.reshape({-1, 1});
  return at::cat({at::zeros_like(odds), odds}, 1);
}

at::Tensor named_loss::operator()(const at::Tensor& outputs, const at::Tensor& targets) const {
  auto wanted = outputs.sizes().vec();
  if (takes_logits() && wanted.size() > 1)
    wanted.erase(wanted.begin() + 1);
  if ((takes_logits() && outputs.dim() < 2) || targets.numel() != c10::multiply_integers(wanted))
    throw input_error(c10::str("model.loss = ", name_, " cannot compare outputs of the shape ",
                               outputs.sizes(), " with labels of the shape ", targets.sizes(),
                               "; change the module's last layer, or the loss"));
  if (takes_logits() && targets.is_floating_point() && !targets.equal(targets.floor()))
    throw input_error("model.loss = " + name_ + " needs labels that are whole numbers");
  const auto goal = targets.reshape(wanted).to(takes_logits() ? at::kLong : outputs.scalar_type());
  switch (kind_) {
  case kind::cross_entropy:
    return at::cross_entropy_loss(outputs, goal);
  case kind::nll:
    return at::nll_loss_nd(outputs, goal);
  case kind::binary_cross_entropy:
    return at::binary_cross_entropy_with_logits(outputs, goal);
  case kind::mse:
    return at::mse_loss(outputs, goal);
  case kind::l1:
    return at::l1_loss(outputs, goal);
  case kind::huber:
    break;
  }
  return at::huber_loss(outputs, goal);
}

} // namespace troupe
