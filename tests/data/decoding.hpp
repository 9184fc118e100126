#pragma once

#include "model/data/mapped_array.hpp"
#include "tests/data/file_bytes.hpp"
#include "tests/model/decoded_data.hpp"
#include "tests/support/temp_dir.hpp"

namespace troupe::testing {

inline std::vector<double> values_of(const mapped_array& array) {
  std::vector<double> values(static_cast<size_t>(array.samples() * array.sample_size()));
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = array.value(static_cast<int64_t>(index));
  return values;
}

/// Decodes one file at a time.
struct decoding {
  mapped_array decode(std::string_view bytes) const {
    // A new file, since an earlier result may map the old one.
    std::filesystem::remove(file);
    dir.write(file.filename().string(), bytes);
    return {decode_data_file(file, options).path(), file};
  }

  void check_bad(std::string_view bytes, const std::string& cause) const {
    check_refused([&] { decode(bytes); }, {"my data.bin: ", cause});
  }

  temp_dir dir;
  std::filesystem::path file = dir / "my data.bin";
  decode_options options{.format = data_format::table};
};

} // namespace troupe::testing
