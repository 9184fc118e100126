// Making, viewing and copying tensors on the simulated GPU.
#include "tests/simulated_gpu/torch_device.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

namespace troupe::testing::gpu {
namespace {

constexpr c10::DispatchKeySet device_keys(c10::DispatchKey::PrivateUse1);

at::Tensor make_empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> type,
                      std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                      std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, c10::GetAllocator(device_type), device_keys,
                                   c10::dtype_or_default(type), format);
}

at::Tensor make_empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                              std::optional<at::ScalarType> type,
                              std::optional<at::Layout> /*layout*/,
                              std::optional<at::Device> device, std::optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(device_type),
                                           device_keys, c10::dtype_or_default(type));
}

const at::Tensor& resize_tensor(const at::Tensor& tensor, c10::IntArrayRef sizes,
                                std::optional<at::MemoryFormat> format) {
  const auto& storage = tensor.storage();
  const auto bytes =
      at::detail::computeStorageNbytesContiguous(sizes, tensor.itemsize(), tensor.storage_offset());
  if (bytes > storage.nbytes()) {
    const c10::DeviceGuard guard(tensor.device());
    auto grown = storage.allocator()->allocate(bytes);
    if (storage.nbytes() > 0)
      storage.allocator()->copy_data(grown.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(grown));
    storage.set_nbytes(bytes);
  }
  return at::native::resize_(tensor, sizes, format);
}

/// As in CUDA, only a copy with pinned memory leaves the host's side for later, and none that
/// involves pageable memory can be recorded.
at::Tensor copy_tensor(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  auto& queue = current_stream(static_cast<int>((to.is_cpu() ? from : to).get_device()));
  if (!from.is_cpu() && from.get_device() != queue.card())
    current_stream(static_cast<int>(from.get_device())).synchronize();
  at::infer_size_dimvector(from.sizes(), to.sizes());
  const bool pageable = (from.is_cpu() && !from.is_pinned()) || (to.is_cpu() && !to.is_pinned());
  if (pageable && queue.recording())
    throw error(status::while_recording);
  kernel work{"a copy"};
  const auto side = [&](const at::Tensor& tensor, bool writes) -> at::Tensor {
    if (tensor.is_cpu())
      return pageable && !writes ? tensor.tensor_data().clone() : tensor.tensor_data();
    touch(work, tensor, writes);
    return host_view(tensor);
  };
  work.run = [source = side(from, false), target = side(to, true)](uint64_t) {
    target.copy_(source);
  };
  queue.launch(std::move(work));
  if ((from.is_cpu() || to.is_cpu()) && (!non_blocking || (pageable && to.is_cpu())))
    queue.synchronize();
  return to;
}

/// So that `set_data` can move a parameter here, as it can to CUDA.
bool are_both_dense(const at::Tensor& one, const at::Tensor& other) {
  return one.layout() == at::kStrided && other.layout() == at::kStrided;
}

} // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, operators) {
  operators.impl("empty.memory_format", make_empty);
  operators.impl("empty_strided", make_empty_strided);
  operators.impl("resize_", resize_tensor);
  operators.impl("_copy_from", copy_tensor);
  operators.impl("_has_compatible_shallow_copy_type", are_both_dense);
  operators.impl("as_strided", at::native::as_strided_tensorimpl);
  operators.impl("view", at::native::view);
  operators.impl("_reshape_alias", at::native::_reshape_alias);
  operators.impl("unfold", at::native::unfold);
  operators.impl("view_as_real", at::native::view_as_real);
  operators.impl("view_as_complex", at::native::view_as_complex);
  operators.impl("is_set_to", at::native::is_set_to);
  operators.impl("set_.source_Tensor", at::native::set_tensor_);
  operators.impl("set_.source_Storage",
                 static_cast<at::Tensor& (*)(at::Tensor&, at::Storage)>(at::native::set_));
  operators.impl("set_.source_Storage_storage_offset", at::native::set_storage_cpu_);
}

} // namespace troupe::testing::gpu
