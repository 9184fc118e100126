#pragma once

#include "config/job_settings.hpp"
#include "model/data/data_set.hpp"
#include "model/files/weights_file.hpp"

#include <optional>

namespace troupe {

/// All that it takes, besides the weights, to build a trained model again. Every checkpoint has it
/// in its metadata, and the run's folder has a copy.
struct recipe {
  static constexpr const char* metadata_key = "recipe";
  static constexpr const char* file_name = "troupe-model.json";

  std::string model;
  std::string script;  ///< The TorchScript file, if the model is one.
  std::string program; ///< Empty for the built-in one.
  text_map options;    ///< `[model]`, with the defaults.
  uint64_t seed = 0;

  // What the training data was like.
  std::string data_format; ///< Empty if the model brought its own.
  bool scaled_bytes = false;
  std::vector<int64_t> sample_shape;
  std::vector<std::string> feature_names;
  feature_columns columns; ///< What those are made from.
  std::string label_column;
  int64_t classes = 0;
  std::vector<std::string> class_names;

  /// Whether the data was one long text, or run of tokens.
  bool is_of_sequence() const { return !data_format.empty() && sample_shape.empty(); }
};

/// Call it once the model has read `job.options`.
recipe recipe_of(const job_settings& job, const std::optional<data_set>& data);

/// The settings that build the model again.
job_settings job_of(const recipe& made);

/// As JSON, with a version.
std::string to_text(const recipe& made);

/// Throws `input_error` with `subject` as the start of the message.
recipe parse_recipe(std::string_view text, const std::string& subject);

/// The recipe inside a checkpoint, or beside a run's model. Throws `input_error` if it is damaged.
std::optional<recipe> find_recipe(const weights_file& weights);

/// The names of the columns that a run, or a file of weights, has learnt from. None if it had no
/// table, or does not say.
std::vector<std::string> trained_columns(const std::filesystem::path& run);

} // namespace troupe
