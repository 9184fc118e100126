#include "model/batch_loader.hpp"

#include <ATen/ATen.h>

#include <algorithm>

namespace troupe {
namespace {

/// The rows keep their stored type until they are on the device, as it is often the narrower one.
at::Tensor gather_rows(const mapped_array& array, std::span<const int64_t> samples,
                       at::Device device) {
  at::DimVector sizes = {std::ssize(samples)};
  sizes.append(array.sample_shape().begin(), array.sample_shape().end());
  const auto width = array.sample_size();
  at::Tensor rows;
  array.visit([&]<class T>(const T* elements) {
    rows = at::empty(sizes, c10::CppTypeToScalarType<T>::value);
    auto* out = rows.data_ptr<T>();
    for (const auto sample : samples)
      out = std::copy_n(elements + sample * width, width, out);
  });
  return rows.to(device, rows.scalar_type(), /*non_blocking=*/true);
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

} // namespace troupe
