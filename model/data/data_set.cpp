#include "model/data/data_set.hpp"

#include "config/errors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace troupe {
namespace {

std::string spell_sample(const mapped_array& array) {
  return fmt::format("{}", fmt::join(array.sample_shape(), " x "));
}

/// `key` is `data.train` or `data.test`.
sample_set open_samples(const char* key, const std::string& file, const std::string& decoded,
                        const std::string& labels_file, const std::string& decoded_labels) {
  sample_set set{.inputs = mapped_array(decoded, file)};
  if (set.inputs.sample_shape().empty())
    throw input_error(fmt::format("{0}: this file holds one number for each sample, as labels do; "
                                  "{1} takes the samples and {1}-labels their labels",
                                  set.inputs.name(), key));
  if (labels_file.empty())
    return set;
  const auto& labels = set.labels.emplace(decoded_labels, labels_file);
  if (labels.sample_size() != 1)
    throw input_error(fmt::format("{}: this file holds samples of {} values, not labels; {}-labels "
                                  "takes one number for each sample",
                                  labels.name(), spell_sample(labels), key));
  if (labels.samples() != set.inputs.samples())
    throw input_error(fmt::format("{}: this file has {} labels, but {} has {} samples",
                                  labels.name(), labels.samples(), set.inputs.name(),
                                  set.inputs.samples()));
  return set;
}

void check_labels(const char* key, const sample_set& set, int64_t classes) {
  if (!set.labels)
    throw input_error(fmt::format("{}: the model is a classifier, and these samples have no "
                                  "labels; set {}-labels",
                                  set.inputs.name(), key));
  set.labels->visit([&](const auto* labels) {
    for (int64_t sample = 0, end = set.labels->samples(); sample < end; ++sample) {
      const auto label = static_cast<double>(labels[sample]);
      if (label < 0 || label >= static_cast<double>(classes) || label != std::floor(label))
        throw input_error(fmt::format("{}: sample {} (counting from 0) has the label {}, but the "
                                      "model's {} classes are 0 to {}",
                                      set.labels->name(), sample, label, classes, classes - 1));
    }
  });
}

} // namespace

data_set open_data_set(const data_settings& files, const data_settings& decoded) {
  if (files.train.empty())
    throw input_error("the job has no training data; set data.train");
  data_set data{.train = open_samples("data.train", files.train, decoded.train, files.train_labels,
                                      decoded.train_labels)};
  if (files.test.empty())
    return data;
  const auto& test = data.test.emplace(
      open_samples("data.test", files.test, decoded.test, files.test_labels, decoded.test_labels));
  if (!std::ranges::equal(test.inputs.sample_shape(), data.train.inputs.sample_shape()))
    throw input_error(fmt::format("{}: these samples have {} values, but those of {} have {}",
                                  test.inputs.name(), spell_sample(test.inputs),
                                  data.train.inputs.name(), spell_sample(data.train.inputs)));
  if (data.train.labels && !test.labels)
    throw input_error(test.inputs.name() + ": these samples have no labels; set data.test-labels");
  return data;
}

void check_classes(const data_set& data, int64_t classes) {
  check_labels("data.train", data.train, classes);
  if (data.test)
    check_labels("data.test", *data.test, classes);
}

} // namespace troupe
