#include "model/data/decoded_data_set.hpp"

#include "model/data/table.hpp"

namespace troupe {
namespace {

/// Decodes the training files and then the held-out ones, which must follow them.
class pair_decoder {
public:
  pair_decoder(const data_settings& files, const decode_options& options)
      : files_(files), options_(options) {}

  /// `labels` may be empty.
  decoded_table decode(const std::string& samples, const std::string& labels) {
    const bool training = !samples_schema_;
    decoded_table pair;
    table_schema labels_schema;
    // The smaller file first, so that its faults are told at once.
    if (!labels.empty())
      pair.labels = decode_labels(labels, labels_schema);
    byte_reader file(samples, options_.stop);
    if (is_table(file, files_.format)) {
      auto table = decode_table(file, samples_request(labels.empty()), options_);
      pair.features = std::move(table.features);
      pair.schema = table.schema;
      if (table.labels) {
        pair.labels = std::move(table.labels);
        labels_schema = table.schema;
      }
    } else {
      if (training && !files_.skip_columns.empty())
        file.fail("data.skip-columns is set, but this file is not read as a table");
      if (training && !files_.keep_columns.empty())
        file.fail("data.keep-columns is set, but this file is not read as a table");
      if (training && !files_.label_column.empty() && labels_schema.label.empty())
        file.fail("data.label-column is set, but this file is not read as a table");
      auto options = options_;
      options.format = files_.format;
      pair.features = decode_data_file(file, options);
    }
    if (training) {
      samples_schema_ = pair.schema;
      samples_schema_->label = labels_schema.label;
      samples_schema_->classes = labels_schema.classes;
      labels_schema_ = labels_schema;
      labelled_ = pair.labels.has_value();
    }
    return pair;
  }

private:
  table_request request_like(const std::optional<table_schema>& trained) const {
    return {.label_column = files_.label_column,
            .skip_columns = files_.skip_columns,
            .keep_columns = files_.keep_columns,
            .trained_columns = files_.trained_columns,
            .label_type = files_.label_type,
            .trained = trained ? &*trained : nullptr};
  }

  table_request samples_request(bool with_labels) const {
    auto request = request_like(samples_schema_);
    if (!with_labels || (samples_schema_ && !labelled_))
      request.label = label_need::none;
    return request;
  }

  decoded_file decode_labels(const std::string& path, table_schema& schema) const {
    byte_reader file(path, options_.stop);
    if (is_table(file, data_format::table)) {
      auto request = request_like(labels_schema_);
      request.features = false;
      request.label = label_need::required;
      auto table = decode_table(file, request, options_);
      schema = table.schema;
      return std::move(table.labels).value();
    }
    if (labels_schema_ && !labels_schema_->classes.empty())
      file.fail("the training labels come from a table and were numbered from it, so these must "
                "come from one too");
    auto options = options_;
    options.format = data_format::table;
    options.labels = true;
    return decode_data_file(file, options);
  }

  const data_settings& files_;
  const decode_options& options_;
  std::optional<table_schema> samples_schema_;
  std::optional<table_schema> labels_schema_;
  bool labelled_ = false;
};

} // namespace

decoded_data_set::decoded_data_set(const data_settings& files, const decode_options& options) {
  // A misspelt name is told before a large file is read.
  for (const auto& file : {files.train, files.train_labels, files.test, files.test_labels})
    if (!file.empty())
      byte_reader(file, options.stop).check_stop();
  const auto keep = [&](std::optional<decoded_file>& file) {
    return file ? files_.emplace_back(std::move(*file)).path() : std::string();
  };
  pair_decoder decoder(files, options);
  if (!files.train.empty()) {
    auto train = decoder.decode(files.train, files.train_labels);
    paths_.train = keep(train.features);
    paths_.train_labels = keep(train.labels);
  }
  if (!files.test.empty()) {
    auto test = decoder.decode(files.test, files.test_labels);
    paths_.test = keep(test.features);
    paths_.test_labels = keep(test.labels);
  }
}

prediction_samples open_for_prediction(const std::filesystem::path& file,
                                       const prediction_columns& columns) {
  byte_reader reader(file, {});
  if (!is_table(reader, data_format::table)) {
    if (!columns.id.empty())
      reader.fail("--id-column needs a table, and this is an array");
    return {{decode_data_file(reader, {}).path(), file}};
  }
  table_schema trained{.has_header = false, .features = columns.trained};
  for (const auto& column : columns.trained) {
    trained.columns.push_back(column.name);
    trained.has_header = trained.has_header || !column.name.starts_with("column ");
  }
  const table_request request{.label = label_need::none,
                              .skip_columns = columns.label,
                              .id_column = columns.id,
                              .trained = &trained,
                              .same_columns = false};
  auto table = decode_table(reader, request, {});
  const mapped_array inputs(table.features.value().path(), file);
  const auto names = inputs.names();
  return {inputs, std::move(table.ids), {names.begin() + 1, names.end()}};
}

} // namespace troupe
