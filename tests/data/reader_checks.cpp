#include "tests/data/reader_checks.hpp"

#include "actors/shelf/checkpoint_shelf.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/data/data_set.hpp"
#include "model/data/decoded_data_set.hpp"
#include "model/files/safetensors.hpp"
#include "tests/data/file_bytes.hpp"

#include <sys/mman.h>

#include <cmath>

namespace troupe::testing {
namespace {

void require(bool holds, const std::string& what) {
  if (!holds)
    throw std::logic_error("this does not hold: " + what);
}

/// Whether `read` returns.
bool is_accepted(const auto& read) {
  try {
    read();
    return true;
  } catch (const input_error& error) {
    require(printable(error.what()) == error.what(), "an error is one printable line");
    return false;
  }
}

struct memory_file {
  explicit memory_file(std::string_view bytes) { write_all(fd.get(), bytes, "cannot fill a file"); }

  unique_fd fd{::memfd_create("fuzzed", MFD_CLOEXEC)};
  std::string path = fmt::format("/proc/self/fd/{}", fd.get());
};

/// Its shape and elements; empty if it is refused.
std::string decoded_array(const std::string& bytes, const decode_options& options) {
  const memory_file file(bytes);
  std::string content;
  is_accepted([&] {
    const mapped_array array(decode_data_file(file.path, options).path(), file.path);
    const auto size = static_cast<size_t>(array.samples() * array.sample_size());
    require(size > 0, "an array has elements");
    content = array.identity().append(array.elements(), size * size_of(array.type()));
  });
  return content;
}

bool check_array(const std::string& bytes, data_format format) {
  const auto copied = decoded_array(bytes, {.format = format, .labels = bytes.size() % 4 == 0});
  require(copied == decoded_array(bytes, {.format = format, .map_from_bytes = 0}),
          "mapping a file gives what copying it gives");
  if (!copied.empty() && !bytes.starts_with("\x1f\x8b"))
    require(copied == decoded_array(gzip(bytes), {.format = format}), "gzip changes nothing");
  return !copied.empty();
}

void check_table_values(const data_set& data) {
  const auto& inputs = data.train.inputs;
  require(std::ssize(data.feature_names) == inputs.sample_size(), "each feature has a name");
  for (int64_t index = 0; index < inputs.samples() * inputs.sample_size(); ++index)
    require(std::isfinite(inputs.value(index)), "features are finite");
  if (!data.class_names.empty())
    require(is_accepted([&] { check_classes(data, std::ssize(data.class_names)); }),
            "each label has a name");
}

bool check_table(const std::string& bytes) {
  const memory_file file(bytes);
  // Taking the settings from the size lets every input stay an ordinary file.
  data_settings files{.train = file.path,
                      .label_column = bytes.size() % 4 == 3 ? "-1" : "",
                      .skip_columns = bytes.size() % 7 == 6 ? "1" : "",
                      .format = data_format::table,
                      .label_type =
                          bytes.size() % 5 == 4 ? label_kind::classes : label_kind::automatic};
  const auto open = [&] { return open_data_set(files, decoded_data_set(files).paths()); };
  std::optional<data_set> data;
  if (!is_accepted([&] { data = open(); }) || data->train.inputs.format() != file_format::table)
    return data.has_value();
  check_table_values(*data);
  auto summary = describe_data(*data);
  std::erase(summary, '\n');
  require(printable(summary) == summary, "the summary is printable");
  files.test = files.train;
  data = open();
  require(data->test->inputs.identity() == data->train.inputs.identity() &&
              (!data->train.labels ||
               data->test->labels.value().identity() == data->train.labels->identity()),
          "a table that is held out reads as it does for training");
  return true;
}

bool check_safetensors(const std::string& bytes) {
  return is_accepted([&] {
    for (const auto& [name, entry] : parse_safetensors(bytes, "the file").entries) {
      require(entry.offset <= bytes.size() && entry.bytes <= bytes.size() - entry.offset,
              "a tensor lies inside the file");
      require(std::ranges::all_of(entry.shape, [](int64_t size) { return size >= 0; }),
              "no size is negative");
    }
  });
}

bool check_manifest(const std::string& bytes) try {
  auto [step, prefix, pieces] = parse_manifest(bytes, 7);
  require(std::ranges::count(prefix, '/') == 2 && prefix.find('.') == prefix.npos,
          "pieces lie in their checkpoint's folder");
  require(!pieces.empty() && put_in_order(pieces), "the pieces make a file");
  return true;
} catch (const damaged_checkpoint&) {
  return false;
}

} // namespace

bool check_reader(std::string_view reader, const std::string& bytes) {
  if (reader == "csv")
    return check_table(bytes);
  if (reader == "manifest")
    return check_manifest(bytes);
  if (reader == "safetensors")
    return check_safetensors(bytes);
  return check_array(bytes, reader == "npy" || reader == "idx" ? data_format::table
                                                               : data_format::automatic);
}

} // namespace troupe::testing
