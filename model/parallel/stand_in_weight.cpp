#include "model/parallel/stand_in_weight.hpp"

#include "base/text.hpp"
#include "troupe/errors.hpp"

#include <ATen/ATen.h>
#include <torch/library.h>

namespace troupe {
namespace {

/// It comes before autograd and autocast, and libtorch leaves it to outside code.
constexpr auto stand_in_key = c10::DispatchKey::DeferredInit;

struct stand_in_layer {
  std::string name;
  at::Tensor shard;
  linear_function apply;
};

class stand_in final : public c10::TensorImpl {
public:
  stand_in(std::shared_ptr<const stand_in_layer> of, bool is_transposed)
      : TensorImpl(c10::DispatchKeySet(stand_in_key), of->shard.dtype(), of->shard.device()),
        layer(std::move(of)), transposed(is_transposed) {
    const auto shape = layer->shard.sizes();
    set_sizes_contiguous({shape[transposed ? 1 : 0], shape[transposed ? 0 : 1]});
  }

  std::shared_ptr<const stand_in_layer> layer;
  bool transposed;
};

const stand_in* as_stand_in(const at::Tensor& tensor) {
  return dynamic_cast<const stand_in*>(tensor.unsafeGetTensorImpl());
}

[[noreturn]] void refuse_use(const std::string& operation, at::ArrayRef<c10::IValue> arguments) {
  std::string name = "a split layer";
  for (const auto& argument : arguments)
    if (const auto* found = argument.isTensor() ? as_stand_in(argument.toTensor()) : nullptr)
      name = "the split layer " + in_quotes(found->layer->name);
  throw input_error(operation + " cannot use the weight of " + name +
                    "; call the layer, or take its shard from parameters()");
}

at::Tensor transpose_stand_in(const at::Tensor& weight) {
  const auto* found = as_stand_in(weight);
  return at::detail::make_tensor<stand_in>(found->layer, !found->transposed);
}

at::Tensor multiply_by_stand_in(const at::Tensor& input, const at::Tensor& weight) {
  const auto* found = as_stand_in(weight);
  if (found == nullptr || !found->transposed || is_stand_in(input))
    refuse_use("aten::matmul", {input, weight});
  return found->layer->apply(input);
}

at::Tensor linear_of_stand_in(const at::Tensor& input, const at::Tensor& weight,
                              const std::optional<at::Tensor>& bias) {
  const auto output = input.matmul(weight.t());
  return bias && bias->defined() ? output + *bias : output;
}

void refuse_operation(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  refuse_use(operation.schema().name(),
             torch::jit::last(*stack, operation.schema().arguments().size()));
}

struct stand_in_kernels {
  stand_in_kernels() {
    known.impl("t", &transpose_stand_in);
    known.impl("matmul", &multiply_by_stand_in);
    known.impl("linear", &linear_of_stand_in);
    others.fallback(torch::CppFunction::makeFromBoxedFunction<&refuse_operation>());
  }

  torch::Library known{torch::Library::IMPL, "aten", stand_in_key, __FILE__, __LINE__};
  torch::Library others{torch::Library::IMPL, "_", stand_in_key, __FILE__, __LINE__};
};

} // namespace

at::Tensor stand_in_weight(std::string layer, const at::Tensor& shard, linear_function apply) {
  static const stand_in_kernels kernels;
  return at::detail::make_tensor<stand_in>(
      std::make_shared<stand_in_layer>(stand_in_layer{std::move(layer), shard, std::move(apply)}),
      false);
}

bool is_stand_in(const at::Tensor& weight) {
  return as_stand_in(weight) != nullptr;
}

} // namespace troupe
