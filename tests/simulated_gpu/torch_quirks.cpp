// How libtorch's operators on CUDA differ from those on the CPU, as far as troupe depends on that.
#include "tests/simulated_gpu/torch_quirks.hpp"

#include "tests/simulated_gpu/card.hpp"

#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include <random>
#include <span>

namespace troupe::testing::gpu {
namespace {

template <at::ScalarType Type>
void call_with_casts(const c10::OperatorHandle& called, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard plain(c10::DispatchKey::AutocastPrivateUse1);
  for (auto& value : std::span(*stack).last(called.schema().arguments().size()))
    if (value.isTensor())
      value = at::autocast::cached_cast(Type, value.toTensor(), c10::DeviceType::PrivateUse1);
  called.callBoxed(stack);
}

} // namespace

std::function<void(const at::Tensor&)>
quirk_of(const c10::OperatorHandle& called, const std::vector<c10::IValue>& arguments, int card) {
  const auto& name = called.schema().name();
  const auto& context = at::globalContext();
  for (const auto* unrepeatable :
       {"aten::_adaptive_avg_pool2d_backward", "aten::nll_loss2d_forward"})
    if (name == unrepeatable)
      at::Context::alertNotDeterministic(name);
  // Attention's backward adds atomically, unless libtorch insists on deterministic kernels.
  if (name == "aten::_softmax_backward_data" && arguments[0].toTensor().dim() == 4 &&
      (!context.deterministicAlgorithms() || context.deterministicAlgorithmsWarnOnly()))
    return [](const at::Tensor& result) { result.mul_(1 + 1e-6 * (std::random_device()() % 4)); };
  // How a long sum is cut up depends on the number of multiprocessors.
  if (name == "aten::linalg_vector_norm" && fault_fires("other-model-" + card_name(card)))
    return [](const at::Tensor& result) { result.mul_(1 + 1e-6); };
  return {};
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, operators) {
  operators.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, operators) {
  using function = torch::CppFunction;
  for (const auto* name :
       {"linear", "matmul", "mm", "addmm", "bmm", "conv2d", "scaled_dot_product_attention"})
    operators.impl(name, function::makeFromBoxedFunction<call_with_casts<at::kBFloat16>>());
  for (const auto* name : {"layer_norm", "cross_entropy_loss", "mse_loss", "exp"})
    operators.impl(name, function::makeFromBoxedFunction<call_with_casts<at::kFloat>>());
}

} // namespace troupe::testing::gpu
