#include "model/apply/prediction_table.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <fcntl.h>
#include <span>
#include <unistd.h>
#include <utility>

namespace troupe {
namespace fs = std::filesystem;

prediction_table::prediction_table(const prediction_order& order, int output,
                                   std::vector<std::string> class_names,
                                   std::span<const std::string> ids)
    : output_(output), name_(order.out), class_names_(std::move(class_names)), ids_(ids),
      probabilities_(order.probabilities) {
  if (probabilities_ && class_names_.empty())
    throw input_error("--probabilities needs a classifier, and this model predicts values");
  if (name_.empty())
    return;
  std::error_code missing;
  if (fs::equivalent(name_, order.data, missing) || fs::equivalent(name_, order.labels, missing))
    throw input_error("--out names the data itself; choose another file");
  // Standard output has been turned into standard error.
  if (name_ == "-" || name_ == "/dev/stdout")
    return;
  try {
    // A pipe or a device is written to as it is, and a link stays one.
    if (const auto status = fs::status(name_, missing);
        !exists(status) || is_regular_file(status)) {
      name_ = exists(status) ? fs::canonical(name_) : name_;
      output_ = staged_.emplace(fmt::format("{}.partial-{}", name_.string(), ::getpid())).fd();
    } else if (file_ = unique_fd(output_ = ::open(name_.c_str(), O_WRONLY | O_CLOEXEC)); !file_) {
      throw_errno("");
    }
  } catch (const std::system_error& error) {
    throw input_error(fmt::format("cannot write {}: {}", order.out, error.code().message()));
  }
}

std::string prediction_table::cell(const std::string& text) const {
  auto safe = ::isatty(output_) != 0 ? printable(text) : text;
  // A spreadsheet would run it. Names such as "+", "-1" and "@me" stay as they are.
  if (safe.starts_with('=') ||
      (safe.find_first_of("+-@") == 0 && safe.find_first_of("(|!") != safe.npos))
    safe.insert(0, "'");
  if (safe.find_first_of(",\"\r\n") == safe.npos)
    return safe;
  std::string quoted = "\"";
  for (const char letter : safe)
    quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

/// With its comma.
std::string prediction_table::next_id() {
  return ids_.empty() ? "" : cell(std::exchange(ids_, ids_.subspan(1)).front()) + ",";
}

std::string prediction_table::header(int64_t columns) const {
  if (class_names_.empty() && columns == 1)
    return "value\n";
  std::vector<std::string> titles;
  if (!class_names_.empty())
    titles = {"class", "probability"};
  for (int64_t column = 0; column < columns && (class_names_.empty() || probabilities_); ++column)
    titles.push_back(probabilities_ ? cell("probability of " + class_names_[column])
                                    : fmt::format("value {}", column));
  return c10::Join(",", titles) + "\n";
}

void prediction_table::add(const at::Tensor& outputs) {
  const bool classifies = !class_names_.empty();
  auto rows = outputs.reshape({outputs.size(0), -1}).to(at::kDouble).contiguous();
  std::string text;
  if (columns_ < 0) {
    columns_ = classifies ? std::ssize(class_names_) : rows.size(1);
    text = next_id() + header(columns_);
    for (auto& name : class_names_)
      name = cell(name);
  }
  if (rows.size(1) != columns_)
    throw std::runtime_error(
        fmt::format("model::predict gave {} numbers for a sample, not {}", rows.size(1), columns_));
  if (classifies)
    rows = rows.softmax(1);
  // The digits of a float, unless the model has more.
  const bool narrow = outputs.is_floating_point() && outputs.scalar_type() != at::kDouble;
  const auto put = [&](double value) {
    text += narrow ? fmt::format("{},", static_cast<float>(value)) : fmt::format("{},", value);
  };
  for (int64_t row = 0; row < rows.size(0); ++row) {
    const std::span values(rows.const_data_ptr<double>() + row * columns_, columns_);
    text += next_id();
    if (classifies) {
      const auto best = std::ranges::max_element(values);
      text += (std::isnan(*best) ? "" : class_names_[best - values.begin()]) + ",";
      put(*best);
    }
    if (!classifies || probabilities_)
      std::ranges::for_each(values, put);
    text.back() = '\n';
  }
  write_all(output_, text,
            "cannot write " + (file_ || staged_ ? name_.string() : "to standard output"));
}

void prediction_table::finish() {
  if (staged_)
    staged_->commit(fs::absolute(name_));
}

} // namespace troupe
