#pragma once

#include "net/unique_fd.hpp"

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

  /// The first few hundred bytes, by which a format is known. `read` yields them too.
  std::string_view head() const { return head_; }

  /// Fills `out`, unless the content ends first, and returns the number of bytes.
  size_t read(std::span<char> out);

  /// A bound on the whole content's size, known without reading it.
  uint64_t size_bound() const;

  /// Throws "FILE: `problem`".
  [[noreturn]] void fail(const std::string& problem) const;

private:
  struct end_inflation {
    void operator()(z_stream_s* stream) const;
  };

  size_t read_stored(std::span<char> out);
  size_t read_unpacked(std::span<char> out);

  std::string name_;
  std::stop_token stop_;
  unique_fd fd_;
  uint64_t stored_size_ = 0;
  std::string head_;
  size_t head_taken_ = 0;
  std::unique_ptr<z_stream_s, end_inflation> gzip_; ///< Null for a plain file.
  std::vector<char> packed_;
  bool between_members_ = false; ///< A gzip file may be several streams, end to end.
};

} // namespace troupe
