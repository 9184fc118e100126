#include "model/feed/batch_loader.hpp"

#include "model/tensors/kernels.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

namespace troupe {
namespace {

at::ScalarType scalar_type_of(element_type type) {
  constexpr std::array types = {at::kByte,  at::kChar,   at::kShort,  at::kInt,
                                at::kFloat, at::kDouble, at::kUInt16, at::kUInt32,
                                at::kLong,  at::kUInt64, at::kHalf,   at::kBool};
  return types[static_cast<size_t>(type)];
}

/// A new tensor of `samples`, each of whose rows is written by `put(stored bytes, row)`.
template <class Put>
at::Tensor make_rows(const mapped_array& array, std::span<const int64_t> samples,
                     at::TensorOptions options, const Put& put) {
  at::DimVector sizes = {std::ssize(samples)};
  sizes.append(array.sample_shape().begin(), array.sample_shape().end());
  const auto width = static_cast<size_t>(array.sample_size()) * size_of(array.type());
  auto rows = at::empty(sizes, options);
  const auto* stored = reinterpret_cast<const uint8_t*>(array.elements());
  auto* row = static_cast<uint8_t*>(rows.data_ptr());
  // Reading past the end of a file that has been cut would be fatal.
  array.check_unchanged();
  for (const auto sample : samples) {
    put(std::span(stored + static_cast<size_t>(sample) * width, width), row);
    row += array.sample_size() * rows.element_size();
  }
  array.check_unchanged();
  return rows;
}

/// The rows keep their stored type until they are on the device, as it is often the narrower one.
at::Tensor gather_rows(const mapped_array& array, std::span<const int64_t> samples,
                       at::Device device) {
  const auto options = at::dtype(scalar_type_of(array.type())).pinned_memory(!device.is_cpu());
  const auto rows = make_rows(array, samples, options, std::ranges::copy);
  return rows.to(device, rows.scalar_type(), /*non_blocking=*/true);
}

at::Tensor as_tensor(const mapped_array& array) {
  // The deleter's copy keeps the mapping.
  return at::from_blob(
      const_cast<char*>(array.elements()), {array.shape().data(), array.shape().size()},
      [array](void*) {}, scalar_type_of(array.type()));
}

} // namespace

at::Tensor load_inputs(const sample_set& set, std::span<const int64_t> samples,
                       const batch_format& format) {
  const bool bytes = set.inputs.type() == element_type::u8;
  if (bytes && format.device.is_cpu() && format.real_type == at::kFloat)
    return make_rows(set.inputs, samples, at::kFloat, [](auto stored, void* row) {
      kernels::scale_bytes(stored, static_cast<float*>(row));
    });
  auto inputs = gather_rows(set.inputs, samples, format.device).to(format.real_type);
  if (bytes)
    inputs.div_(255);
  return inputs;
}

at::Tensor load_targets(const sample_set& set, std::span<const int64_t> samples,
                        const batch_format& format) {
  if (!set.labels)
    return {};
  const auto labels = gather_rows(*set.labels, samples, format.device).view({-1});
  const bool whole = format.classifier || !labels.is_floating_point();
  return labels.to(whole ? at::kLong : format.real_type);
}

tensor_map mapped_files(const data_set& data) {
  tensor_map files;
  const auto add = [&](const std::string& key, const sample_set& set) {
    files[key] = as_tensor(set.inputs);
    if (set.labels)
      files[key + "-labels"] = as_tensor(*set.labels);
  };
  add("train", data.train);
  if (data.test)
    add("test", *data.test);
  return files;
}

} // namespace troupe
