#include "net/tensor/tensor_buffer.hpp"

#include "net/comm/cuda_loader.hpp"

namespace troupe {
namespace {

data_type data_type_of(at::ScalarType type) {
  switch (type) {
  case at::kByte:
    return data_type::uint8;
  case at::kHalf:
    return data_type::float16;
  case at::kBFloat16:
    return data_type::bfloat16;
  case at::kInt:
    return data_type::int32;
  case at::kFloat:
    return data_type::float32;
  case at::kLong:
    return data_type::int64;
  case at::kDouble:
    return data_type::float64;
  default:
    return data_type::opaque;
  }
}

} // namespace

buffer buffer_of(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || !tensor.is_contiguous())
    throw std::invalid_argument("a collective needs a dense, contiguous tensor");
  const auto type = data_type_of(tensor.scalar_type());
  const int device = tensor.is_cpu() ? -1 : static_cast<int>(tensor.get_device());
  return {static_cast<std::byte*>(tensor.data_ptr()),
          tensor.nbytes() / size_of(type),
          type,
          device,
          device < 0 ? nullptr : current_stream(device),
          std::make_shared<at::Storage>(tensor.storage())};
}

void expose(communicator& world, const at::Tensor& tensor) {
  if (const auto memory = world.allocate_shared(tensor.is_cpu() ? tensor.storage().nbytes() : 0))
    tensor.storage().set_data_ptr_noswap(c10::InefficientStdFunctionContext::makeDataPtr(
        memory.get(), [memory](void*) {}, at::kCPU));
}

} // namespace troupe
