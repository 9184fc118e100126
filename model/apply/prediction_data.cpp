#include "model/apply/prediction_data.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/data/decoded_data_set.hpp"
#include "model/data/idx.hpp"
#include "model/data/npy.hpp"
#include "model/data/table.hpp"
#include "model/feed/batch_loader.hpp"

#include <ATen/ATen.h>
#include <torch/nn/module.h>

namespace troupe {
namespace {

std::string label_column_of(const recipe& made, const prediction_order& order) {
  return order.label_column.empty() ? made.label_column : order.label_column;
}

mapped_array open_labels(const recipe& made, const prediction_order& order) {
  byte_reader file(order.labels, {});
  if (!is_table(file, data_format::table)) {
    if (!made.class_names.empty())
      file.fail("the model's classes were numbered from a table, so labels must come from one too");
    return {decode_data_file(file, {.labels = true}).path(), order.labels};
  }
  const table_schema trained{.classes = made.class_names};
  const table_request request{.features = false,
                              .label = label_need::required,
                              .label_column = label_column_of(made, order),
                              .trained = &trained};
  try {
    return {decode_table(file, request, {}).labels.value().path(), order.labels};
  } catch (const input_error& error) {
    constexpr std::string_view key = "data.label-column";
    std::string why = error.what();
    if (const auto at = why.find(key); at != std::string::npos)
      why.replace(at, key.size(), "--label-column");
    throw input_error(why);
  }
}

data_set open_prediction_files(const trained_model& trained, const prediction_order& order,
                               std::vector<std::string>& ids) {
  const auto& made = trained.made;
  const auto label_among_features = order.labels == order.data ? label_column_of(made, order) : "";
  auto opened =
      open_for_prediction(order.data, {made.columns, label_among_features, order.id_column});
  for (const auto& text : opened.remarks)
    remark(opened.inputs.name() + ": " + text);
  ids = std::move(opened.ids);
  data_set data{.train = {opened.inputs}};
  if (order.labels.empty())
    return data;
  const auto& samples = data.train.inputs;
  const auto& labels = data.train.labels.emplace(open_labels(made, order));
  if (labels.sample_size() != 1)
    throw input_error(labels.name() + ": --labels takes one number for each sample");
  if (labels.samples() != samples.samples())
    throw input_error(c10::str(labels.name(), ": this file has ", labels.samples(), " labels, but ",
                               samples.name(), " has ", samples.samples(), " samples"));
  if (trained.built.classes > 0)
    check_classes(data, trained.built.classes);
  return data;
}

at::ScalarType input_type_of(const trained_model& trained) {
  const auto& made = trained.made;
  const auto inputs = made.options.find("inputs");
  if (!made.script.empty() && inputs != made.options.end() &&
      canonical_name(inputs->second) == "integer")
    return at::kLong;
  for (const auto& parameter : trained.built.module->parameters())
    if (parameter.is_floating_point())
      return parameter.scalar_type();
  return at::kFloat;
}

label_summary summarize_values(const at::Tensor& file) {
  label_summary summary{.least = HUGE_VAL, .most = -HUGE_VAL};
  for (const auto& piece : file.flatten().split(1 << 20)) {
    const auto values = piece.to(at::kDouble);
    summary.least = std::min(summary.least, values.min().item<double>());
    summary.most = std::max(summary.most, values.max().item<double>());
    summary.whole = summary.whole && values.equal(values.floor());
  }
  return summary;
}

} // namespace

prediction_data::prediction_data(const trained_model& trained, const prediction_order& order)
    : data_(open_prediction_files(trained, order, ids_)), files_(mapped_files(data_)),
      type_(input_type_of(trained)) {
  choose_shape(trained.made);
  choose_scale(trained.made);
}

void prediction_data::choose_shape(const recipe& made) {
  const auto& file = data_.train.inputs;
  const std::vector given(file.sample_shape().begin(), file.sample_shape().end());
  shape_ = made.data_format.empty() ? given : made.sample_shape;
  // A row of a table can be an image, but 3 x 32 x 32 is not 32 x 32 x 3.
  auto ours = shape_;
  auto theirs = given;
  std::erase(ours, 1);
  std::erase(theirs, 1);
  const bool flat = ours.size() <= 1 || theirs.size() <= 1;
  if (ours != theirs && (!flat || file.sample_size() != c10::multiply_integers(shape_)))
    throw input_error(c10::str(
        file.name(), ": its samples have the shape ", at::IntArrayRef(given),
        ", but the model's have ", at::IntArrayRef(shape_),
        file.format() == file_format::table
            ? "; if a column holds labels, name it in --label-column, and the file in --labels too"
            : ""));
  shape_.insert(shape_.begin(), -1);
}

void prediction_data::choose_scale(const recipe& made) {
  const auto& name = data_.train.inputs.name();
  if (type_ == at::kLong) {
    if (!summarize_values(files_.at("train")).whole)
      throw input_error(name + ": the model takes whole numbers, and this file has others");
    return;
  }
  as_bytes_ = data_.train.inputs.type() == element_type::u8;
  if (made.data_format.empty() || as_bytes_ == made.scaled_bytes)
    return;
  if (as_bytes_)
    throw input_error(name + ": the model has not learnt from bytes, so their scale is unknown; " +
                      "save the samples as float32, on the scale of the training data");
  const auto values = summarize_values(files_.at("train"));
  if (values.least < 0 || values.most > (values.whole ? 255 : 1))
    throw input_error(c10::str(name, ": its values go from ", values.least, " to ", values.most,
                               ", but the model has learnt from bytes; give it whole numbers from ",
                               "0 to 255, or fractions from 0 to 1"));
  as_bytes_ = values.most > 1;
  if (as_bytes_)
    remark(name + ": dividing its values by 255, as those of the training data were");
}

at::Tensor prediction_data::inputs(int64_t begin, int64_t count) const {
  check_unchanged(data_);
  auto rows = files_.at("train").narrow(0, begin, count).to(type_, false, /*copy=*/true);
  check_unchanged(data_);
  if (const auto bad = rows.isfinite().logical_not().nonzero(); bad.numel() > 0)
    throw input_error(c10::str(data_.train.inputs.name(), ": sample ",
                               begin + bad[0][0].item<int64_t>(),
                               " (counting from 0) has a value that is not a finite number"));
  return (as_bytes_ ? rows.div_(255) : rows).reshape(shape_);
}

at::Tensor prediction_data::labels(int64_t begin, int64_t count) const {
  return data_.train.labels ? files_.at("train-labels").flatten().narrow(0, begin, count)
                            : at::Tensor();
}

at::Tensor open_tokens(const recipe& made, const std::string& path) {
  const bool text = made.data_format == "text";
  byte_reader reader(path, {});
  if (text && (is_npy(reader.head()) || is_idx(reader.head())))
    reader.fail("the model has learnt from text, and this is an array");
  const auto decoded =
      decode_data_file(reader, {.format = text ? data_format::text : data_format::automatic});
  const mapped_array file(decoded.path(), path);
  if (!text &&
      (file.format() == file_format::text || !file.sample_shape().empty() || is_real(file.type())))
    throw input_error(file.name() + ": the model has learnt from tokens, and needs a token file");
  return mapped_files({.train = {file}}).at("train");
}

} // namespace troupe
