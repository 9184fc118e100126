#include "model/batch_loader.hpp"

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

/// The rows keep their stored type until they are on the device, as it is often the narrower one.
at::Tensor gather_rows(const mapped_array& array, std::span<const int64_t> samples,
                       at::Device device) {
  at::DimVector sizes = {std::ssize(samples)};
  sizes.append(array.sample_shape().begin(), array.sample_shape().end());
  const auto width = array.sample_size() * static_cast<int64_t>(size_of(array.type()));
  const auto rows =
      at::empty(sizes, at::dtype(scalar_type_of(array.type())).pinned_memory(!device.is_cpu()));
  auto* out = static_cast<char*>(rows.data_ptr());
  // Reading past the end of a file that has been cut would be fatal.
  array.check_unchanged();
  array.prefetch(samples);
  for (const auto sample : samples)
    out = std::copy_n(array.elements() + sample * width, width, out);
  array.check_unchanged();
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
  auto inputs = gather_rows(set.inputs, samples, format.device).to(format.real_type);
  if (set.inputs.type() == element_type::u8)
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
