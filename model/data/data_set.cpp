#include "model/data/data_set.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace troupe {
namespace {

std::string format_sample(const mapped_array& array) {
  return array.sample_shape().empty() ? "1"
                                      : fmt::format("{}", fmt::join(array.sample_shape(), " x "));
}

/// The remarks on a table's features, or the names of its classes.
std::vector<std::string> later_names(const mapped_array& array) {
  auto names = array.names();
  if (!names.empty())
    names.erase(names.begin());
  return names;
}

/// `key` is `data.train` or `data.test`.
sample_set open_samples(const char* key, const std::string& file, const std::string& decoded,
                        const std::string& labels_file, const std::string& decoded_labels) {
  sample_set set{.inputs = mapped_array(decoded, file)};
  if (decoded_labels.empty())
    return set;
  if (set.inputs.sample_shape().empty())
    throw input_error(fmt::format("{0}: this file holds one number for each sample, as labels do; "
                                  "{1} takes the samples and {1}-labels their labels",
                                  set.inputs.name(), key));
  const auto& labels = set.labels.emplace(decoded_labels, labels_file.empty() ? file : labels_file);
  if (labels.sample_size() != 1)
    throw input_error(fmt::format("{}: this file holds samples of {} values, not labels; {}-labels "
                                  "takes one number for each sample",
                                  labels.name(), format_sample(labels), key));
  if (labels.samples() != set.inputs.samples())
    throw input_error(fmt::format("{}: this file has {} labels, but {} has {} samples",
                                  labels.name(), labels.samples(), set.inputs.name(),
                                  set.inputs.samples()));
  return set;
}

void check_labels(const char* key, const sample_set& set, int64_t classes) {
  if (!set.labels)
    throw input_error(fmt::format("{}: the model is a classifier, and these samples have no "
                                  "labels; set {}-labels, or for a table data.label-column",
                                  set.inputs.name(), key));
  const auto& summary = set.labels->summary();
  if (summary.whole && summary.least >= 0 && summary.most < static_cast<double>(classes))
    return;
  for (int64_t sample = 0; sample < set.labels->samples(); ++sample) {
    const auto label = set.labels->value(sample);
    if (label < 0 || label >= static_cast<double>(classes) || label != std::floor(label))
      throw input_error(
          fmt::format("{}: sample {} (counting from 0) has the label {}, but the "
                      "model's {} classes are 0 to {}{}",
                      set.labels->name(), sample, label, classes, classes - 1,
                      label < 0 ? "; number them from 0, or put them in a table" : ""));
  }
}

int64_t count_classes(const mapped_array& labels, label_kind kind) {
  constexpr int64_t idx_classes = 10; // What checkpoints of MNIST-like jobs were made with.
  if (kind == label_kind::numbers)
    return 0;
  const auto& summary = labels.summary();
  const bool idx = labels.format() == file_format::idx;
  const int64_t fewest = idx ? idx_classes : 2;
  if (labels.names().size() > 1 || looks_numbered(summary, labels.samples()) ||
      (kind == label_kind::classes && can_be_classes(summary)))
    return std::max(fewest, static_cast<int64_t>(summary.most) + 1);
  // `check_classes` will name the first label that does not fit.
  if (kind == label_kind::classes || (idx && !is_real(labels.type())))
    return std::max(fewest, summary.distinct);
  return 0;
}

} // namespace

data_set open_data_set(const data_settings& files, const data_settings& decoded) {
  if (files.train.empty())
    throw input_error("the job has no training data; set data.train");
  data_set data{.train = open_samples("data.train", files.train, decoded.train, files.train_labels,
                                      decoded.train_labels)};
  if (data.train.inputs.format() == file_format::table)
    data.columns = columns_from_json(data.train.inputs.names().front());
  data.feature_names = names_of_features(data.columns);
  if (data.train.labels) {
    data.classes = count_classes(*data.train.labels, files.label_type);
    data.class_names = later_names(*data.train.labels);
  }
  if (files.test.empty())
    return data;
  const auto& test = data.test.emplace(
      open_samples("data.test", files.test, decoded.test, files.test_labels, decoded.test_labels));
  if ((test.inputs.format() == file_format::text) !=
      (data.train.inputs.format() == file_format::text))
    throw input_error(fmt::format("{}: this file is {}, but {} is {}", test.inputs.name(),
                                  name_of(test.inputs.format()), data.train.inputs.name(),
                                  name_of(data.train.inputs.format())));
  if (!std::ranges::equal(test.inputs.sample_shape(), data.train.inputs.sample_shape()))
    throw input_error(fmt::format("{}: these samples have {} values, but those of {} have {}",
                                  test.inputs.name(), format_sample(test.inputs),
                                  data.train.inputs.name(), format_sample(data.train.inputs)));
  if (data.train.labels && !test.labels)
    throw input_error(test.inputs.name() + ": these samples have no labels; set data.test-labels");
  return data;
}

void check_classes(const data_set& data, int64_t classes) {
  check_labels("data.train", data.train, classes);
  if (data.test)
    check_labels("data.test", *data.test, classes);
}

void check_unchanged(const data_set& data) {
  data.train.inputs.check_unchanged();
  if (data.test)
    data.test->inputs.check_unchanged();
}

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
  if (data.train.labels && data.train.labels->format() == file_format::table)
    line += "\nlabel: " + in_quotes(data.train.labels->names().front());
  for (const auto& remark : later_names(data.train.inputs))
    line += "\n" + remark;
  if (data.test)
    for (const auto& remark : later_names(data.test->inputs))
      line += "\nheld-out " + remark;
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
