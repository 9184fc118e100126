#pragma once

#include "base/unique_fd.hpp"

#include <filesystem>
#include <string_view>

namespace troupe {

/// A file that appears under its name only when it is whole and on disk.
/// Every call throws `std::system_error` if the disk fails.
class staged_file {
public:
  explicit staged_file(std::filesystem::path temporary);
  staged_file(const staged_file&) = delete;
  staged_file& operator=(const staged_file&) = delete;

  /// Removes the file unless it was committed.
  ~staged_file();

  int fd() const { return file_.get(); }
  void append(std::string_view bytes);
  /// The disk starts on them at once, so that `commit` has less to wait for.
  void write_at(uint64_t offset, std::string_view bytes);
  void commit(const std::filesystem::path& name);

private:
  std::filesystem::path temporary_;
  unique_fd file_;
};

/// Replaces `name` in one go.
void write_durably(const std::filesystem::path& name, std::string_view bytes);

/// Makes the names in a folder durable.
void sync_folder(const std::filesystem::path& folder);

/// Takes the lock on an open file that says who owns a folder, and returns whether it was free.
bool try_lock(const unique_fd& file);

} // namespace troupe
