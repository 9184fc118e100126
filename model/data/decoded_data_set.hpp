#pragma once

#include "config/job_settings.hpp"
#include "model/data/decoded_file.hpp"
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

/// The samples of an IDX, .npy or CSV file, for a trained model; `load_inputs` takes them as a
/// `sample_set`. Of a table these are the columns called `feature_names`, which are the training
/// `data_set`'s, in that order; others, such as the labels, are passed over. With no names, all
/// columns are taken but `skip_columns`. Throws `input_error`.
mapped_array open_for_prediction(const std::filesystem::path& file,
                                 const std::vector<std::string>& feature_names,
                                 const decode_options& options = {},
                                 const std::string& skip_columns = {});

} // namespace troupe
