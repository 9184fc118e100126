#pragma once

#include "config/job_settings.hpp"
#include "model/data/decoded_file.hpp"
#include "model/data/feature_column.hpp"
#include "model/data/mapped_array.hpp"

#include <vector>

namespace troupe {

/// The files of `[data]`, decoded and kept open. A table's labels count as a file of their own.
class decoded_data_set {
public:
  /// Throws `input_error`.
  explicit decoded_data_set(const data_settings& files, const decode_options& options = {});

  /// The second argument of `open_data_set`, valid while this object lives.
  const data_settings& paths() const { return paths_; }

private:
  std::vector<decoded_file> files_;
  data_settings paths_;
};

/// What to take from a table for a trained model.
struct prediction_columns {
  /// The training `data_set`'s; others, such as the labels, are passed over. With none, all columns
  /// are taken as numbers, but the next two.
  feature_columns trained;
  std::string label;
  std::string id;
};

struct prediction_samples {
  mapped_array inputs;
  std::vector<std::string> ids;     ///< The id column's name and then its cells, if there is one.
  std::vector<std::string> remarks; ///< On cells unlike any in the training table.
};

/// The samples of an IDX, .npy or CSV file, for a trained model. Throws `input_error`.
prediction_samples open_for_prediction(const std::filesystem::path& file,
                                       const prediction_columns& columns);

} // namespace troupe
