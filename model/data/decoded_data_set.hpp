#pragma once

#include "config/job_settings.hpp"
#include "model/data/decoded_file.hpp"

#include <vector>

namespace troupe {

/// The files of `[data]`, decoded and kept open.
class decoded_data_set {
public:
  /// Throws `input_error`.
  explicit decoded_data_set(const data_settings& files, decode_options options = {});

  /// The second argument of `open_data_set`, valid while this object lives.
  const data_settings& paths() const { return paths_; }

private:
  std::vector<decoded_file> files_;
  data_settings paths_;
};

} // namespace troupe
