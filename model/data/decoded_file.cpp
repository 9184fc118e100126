#include "model/data/decoded_file.hpp"

#include "model/data/byte_reader.hpp"
#include "model/data/idx.hpp"
#include "model/data/npy.hpp"
#include "model/data/sequence.hpp"
#include "model/data/text_reader.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>

namespace troupe {
namespace {

/// Fails for files that people take for data files, and says what to do.
void refuse_foreign(const byte_reader& file) {
  struct signature {
    size_t offset;
    std::string_view magic;
    const char* description;
  };
  constexpr auto signatures = std::to_array<signature>({
      {0, "PK\x03\x04",
       "a zip archive (as .npz, .xlsx and torch.save files are); unpack it, or save it as CSV or "
       ".npy"},
      {257, "ustar", "a tar archive; unpack it first"},
      {0, "\x1f\x8b\x08", "gzipped twice; unpack it once"},
      {4, "1AY&SY", "packed with bzip2; unpack it first"},
      {0, "\xfd\x37zXZ", "packed with xz; unpack it first"},
      {0, "\x28\xb5\x2f\xfd", "packed with zstd; unpack it first"},
      {0, "7z\xbc\xaf", "a 7-Zip archive; unpack it first"},
      {0, "\xd0\xcf\x11\xe0", "an Office document; save it as CSV or as plain text"},
      {0, "PAR1", "a Parquet file; save it as CSV or .npy"},
      {0, "ARROW1", "an Arrow file; save it as CSV or .npy"},
      {0, "\x89HDF", "an HDF5 file; save it as .npy"},
      {0, "\x80\x04\x95", "a pickle; save it as .npy"},
      {0, "\x80\x05\x95", "a pickle; save it as .npy"},
      {0, "%PDF-", "a PDF document; save it as plain text"},
      {0, "\x89PNG", "a picture; save all samples as one .npy array"},
      {0, "\xff\xd8\xff", "a picture; save all samples as one .npy array"},
  });
  for (const auto& [offset, magic, description] : signatures)
    if (file.head().size() > offset && file.head().substr(offset).starts_with(magic))
      file.fail(std::string("this is ") + description);
}

/// Fails if the content is known to be in no format of ours. Bare tokens are what is left.
file_format format_of(const byte_reader& file, data_format wanted) {
  const auto head = file.head();
  if (head.empty())
    file.fail("the file is empty");
  if (wanted == data_format::text)
    return file_format::text;
  if (wanted == data_format::tokens || has_token_header(head))
    return file_format::tokens;
  if (is_idx(head))
    return file_format::idx;
  if (is_npy(head))
    return file_format::npy;
  if (head.starts_with("version https://git-lfs"))
    file.fail("this is a Git LFS pointer; run `git lfs pull`");
  const bool table = wanted == data_format::table;
  if (is_text(head, /*unmarked_utf16=*/table))
    return table ? file_format::table : file_format::text;
  refuse_foreign(file);
  if (table)
    file.fail("this is in an unknown format; samples and labels come as IDX, .npy or CSV");
  return file_format::tokens;
}

} // namespace

std::string decoded_file::path() const {
  return fmt::format("/proc/{}/fd/{}", ::getpid(), array.get());
}

bool is_table(const byte_reader& file, data_format format) {
  return format_of(file, format) == file_format::table;
}

decoded_file decode_data_file(byte_reader& file, const decode_options& options) {
  switch (format_of(file, options.format)) {
  case file_format::idx:
    return decode_idx(file, options);
  case file_format::npy:
    return decode_npy(file, options);
  case file_format::text:
    return decode_text(file, options);
  case file_format::tokens:
    return decode_tokens(file, options);
  case file_format::table:
    break;
  }
  file.fail("this is a text file, and an array is needed here");
}

decoded_file decode_data_file(const std::filesystem::path& file, const decode_options& options) {
  byte_reader reader(file, options.stop);
  return decode_data_file(reader, options);
}

} // namespace troupe
