#include "model/builtin/standardizer.hpp"

#include <ATen/ATen.h>
#include <torch/nn/module.h>

#include <cmath>
#include <limits>
#include <numbers>

namespace troupe {
namespace {

/// Of a file with more values only some rows are measured, since every new worker does it.
constexpr int64_t most_measured_values = int64_t{1} << 25;
constexpr int64_t most_scattered_rows = int64_t{1} << 14;
constexpr int64_t measured_at_once = int64_t{1} << 16;

/// No measured value comes out larger than this, however rare it is in its column.
constexpr double largest_standard_value = 20;

/// Plain sums in a fixed order, so that every worker finds the same bits.
class column_moments {
public:
  column_moments(const char* key, int64_t columns)
      : key_(key), columns_(static_cast<size_t>(columns)) {}

  void add(const at::Tensor& file, int64_t first_row, int64_t count) {
    const auto rows = file.narrow(0, first_row, count).to(at::kDouble).contiguous();
    const auto* value = rows.const_data_ptr<double>();
    for (auto row = first_row; row < first_row + count; ++row) {
      const auto weight = 1 / ++rows_;
      for (auto& column : columns_) {
        if (!(std::abs(*value) <= std::numeric_limits<float>::max()))
          throw input_error(c10::str(key_, ": sample ", row, " (counting from 0) has the value ",
                                     *value, " at ", &column - columns_.data(),
                                     ", which is not a finite float32"));
        const auto change = *value - column.mean;
        column.mean += change * weight;
        column.squares += change * (*value - column.mean);
        column.least = std::min(column.least, *value);
        column.most = std::max(column.most, *value);
        ++value;
      }
    }
  }

  /// Refuses a column, such as one of Unix times, whose values float32 can hardly tell apart.
  void require_resolution() const {
    constexpr double exact_up_to = 1 << 24;
    constexpr double fewest_levels = 64;
    for (const auto& column : columns_) {
      const auto spread = column.most - column.least;
      if (std::abs(column.mean) > exact_up_to && spread > 0 &&
          spread < fewest_levels * std::abs(column.mean) / exact_up_to)
        throw input_error(c10::str(key_, ": feature ", &column - columns_.data(),
                                   " (counting from 0) varies by only ", spread, " around ",
                                   column.mean, ", which float32 cannot hold; subtract a constant ",
                                   "from it, or leave it out"));
    }
  }

  /// The model sees the file's values times `unit`.
  void write(const standardizer& out, double unit, float gain_if_constant) const {
    auto* mean = out.mean.data_ptr<float>();
    auto* gain = out.gain.data_ptr<float>();
    for (const auto& column : columns_) {
      const auto deviation = unit * std::max(std::sqrt(column.squares / rows_),
                                             (column.most - column.least) / largest_standard_value);
      *mean++ = static_cast<float>(unit * column.mean);
      *gain++ = deviation < std::numeric_limits<float>::min() ? gain_if_constant
                                                              : static_cast<float>(1 / deviation);
    }
  }

private:
  struct moments {
    double mean = 0;
    double squares = 0;
    double least = HUGE_VAL;
    double most = -HUGE_VAL;
  };

  const char* key_;
  std::vector<moments> columns_;
  double rows_ = 0;
};

bool is_measured_whole(const at::Tensor& file) {
  return file.numel() <= most_measured_values;
}

column_moments measure_columns(const char* key, const at::Tensor& file) {
  const auto rows = file.size(0);
  const auto columns = file.numel() / rows;
  column_moments moments(key, columns);
  if (is_measured_whole(file)) {
    const auto stride = std::max<int64_t>(1, measured_at_once / columns);
    for (int64_t row = 0; row < rows; row += stride)
      moments.add(file, row, std::min(stride, rows - row));
    return moments;
  }
  // Steps of the golden ratio spread evenly, and follow no period that the file may have.
  const auto count = std::clamp<int64_t>(most_measured_values / columns, 2, most_scattered_rows);
  for (int64_t index = 0; index < count; ++index) {
    const auto place = std::fmod(static_cast<double>(index) * std::numbers::phi, 1);
    moments.add(file, static_cast<int64_t>(place * static_cast<double>(rows)), 1);
  }
  return moments;
}

standardizer register_standardizer(torch::nn::Module& module, const std::string& name,
                                   int64_t columns) {
  return {.mean = module.register_buffer(name + "_mean", at::zeros({columns}, at::kFloat)),
          .gain = module.register_buffer(name + "_gain", at::ones({columns}, at::kFloat))};
}

} // namespace

at::Tensor standardizer::apply(const at::Tensor& rows) const {
  return (rows - mean).mul_(gain);
}

at::Tensor standardizer::undo(const at::Tensor& rows) const {
  return rows / gain + mean;
}

standardizer standardize_inputs(torch::nn::Module& module, int64_t features,
                                const at::Tensor& samples) {
  auto scale = register_standardizer(module, "input", features);
  if (!samples.defined())
    return scale;
  // The weights of a column that never varies are never trained, so later values must not meet
  // them.
  const float gain_if_constant = is_measured_whole(samples) ? 0 : 1;
  const auto moments = measure_columns("data.train", samples);
  moments.require_resolution();
  moments.write(scale, samples.scalar_type() == at::kByte ? 1.0 / 255 : 1, gain_if_constant);
  return scale;
}

standardizer standardize_targets(torch::nn::Module& module, const at::Tensor& labels) {
  auto scale = register_standardizer(module, "target", 1);
  if (labels.defined())
    measure_columns("the labels of data.train", labels).write(scale, 1, 1);
  return scale;
}

} // namespace troupe
