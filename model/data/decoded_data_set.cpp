#include "model/data/decoded_data_set.hpp"

namespace troupe {

decoded_data_set::decoded_data_set(const data_settings& files, decode_options options) {
  // Small files first, so that their faults are told at once.
  for (const auto file : {&data_settings::train_labels, &data_settings::test_labels,
                          &data_settings::test, &data_settings::train}) {
    if ((files.*file).empty())
      continue;
    options.labels = file == &data_settings::train_labels || file == &data_settings::test_labels;
    options.format = options.labels ? data_format::table : files.format;
    paths_.*file = files_.emplace_back(decode_data_file(files.*file, options)).path();
  }
}

} // namespace troupe
