#pragma once

#include "base/unique_fd.hpp"
#include "model/data/array_header.hpp"

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

struct z_stream_s;

namespace troupe {

/// Reads a user's data file from start to end, unpacking it if it is gzipped.
/// Every failure is an `input_error` that names the file.
class byte_reader {
public:
  byte_reader(const std::filesystem::path& file, std::stop_token stop);
  ~byte_reader();

  /// The first 64 KiB, by which a format is known. `read` yields them too.
  std::string_view head() const { return head_; }

  /// Fills `out`, unless the content ends first, and returns the number of bytes.
  size_t read(std::span<char> out);

  /// A bound on the whole content's size, known without reading it.
  uint64_t size_bound() const;

  /// The bytes that `read` has yielded.
  uint64_t position() const { return position_; }

  /// Goes back to the start.
  void rewind();

  /// Fills `out` with the stored bytes at `offset`.
  void read_at(uint64_t offset, std::span<char> out) const;

  bool packed() const { return gzip_ != nullptr; }
  int descriptor() const { return fd_.get(); }

  /// The path, safe to print.
  const std::string& name() const { return name_; }

  /// As it was when the file was opened.
  const file_stamp& stamp() const { return stamp_; }

  /// Fails if the file has been written to since it was opened.
  void check_unchanged() const;

  /// Fails if a stop has been requested.
  void check_stop() const;

  /// Throws "FILE: `problem`".
  [[noreturn]] void fail(const std::string& problem) const;

private:
  struct end_inflation {
    void operator()(z_stream_s* stream) const;
  };

  size_t read_content(std::span<char> out);
  size_t read_stored(std::span<char> out);
  size_t read_unpacked(std::span<char> out);

  std::string name_;
  std::stop_token stop_;
  unique_fd fd_;
  file_stamp stamp_;
  uint64_t stored_position_ = 0;
  uint64_t position_ = 0;
  std::string head_;
  std::unique_ptr<z_stream_s, end_inflation> gzip_; ///< Null for a plain file.
  std::vector<char> packed_;
  bool between_members_ = false; ///< A gzip file may be several streams, end to end.
};

} // namespace troupe
