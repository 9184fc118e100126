#include "model/data/data_summary.hpp"

#include "config/errors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace troupe {
namespace {

std::string describe_samples(const mapped_array& array) {
  if (array.format() == file_format::text)
    return fmt::format("{} bytes of text", array.samples());
  if (array.format() == file_format::tokens)
    return fmt::format("{} tokens of {} bits", array.samples(), 8 * size_of(array.type()));
  const auto* unit = array.type() == element_type::u8 ? "bytes" : "numbers";
  if (array.sample_shape().empty())
    return fmt::format("{} {}", array.samples(), unit);
  return fmt::format("{} samples of {} {}", array.samples(), fmt::join(array.sample_shape(), " x "),
                     unit);
}

} // namespace

std::string describe_data(const data_set& data) {
  auto line = describe_samples(data.train.inputs);
  if (data.classes > 0)
    line += fmt::format(", in {} classes", data.classes);
  else if (data.train.labels)
    line += ", with quantities as labels";
  if (data.test)
    line += fmt::format("; {} held out", data.test->inputs.samples());
  return line;
}

bool holds_unscaled_bytes(const mapped_array& samples) {
  if (samples.type() == element_type::u8)
    return false;
  const auto count = std::min<int64_t>(samples.samples() * samples.sample_size(), 1 << 18);
  double most = 0;
  for (int64_t index = 0; index < count; ++index) {
    const auto value = samples.value(index);
    if (value < 0 || value > 255 || value != std::floor(value))
      return false;
    most = std::max(most, value);
  }
  return most > 1;
}

void check_scales(const data_set& data) {
  if (!data.test)
    return;
  const auto refuse = [](const mapped_array& bytes, const mapped_array& other) {
    if (bytes.type() == element_type::u8 && holds_unscaled_bytes(other))
      throw input_error(fmt::format("{} holds bytes, which are divided by 255, but the same kind "
                                    "of values in {} would not be; save both in one type",
                                    bytes.name(), other.name()));
  };
  refuse(data.train.inputs, data.test->inputs);
  refuse(data.test->inputs, data.train.inputs);
}

} // namespace troupe
