#include "base/staged_file.hpp"

#include <cerrno>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace troupe {

staged_file::staged_file(std::filesystem::path temporary)
    : temporary_(std::move(temporary)),
      file_(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (!file_)
    throw_errno("cannot create " + temporary_.string());
}

staged_file::~staged_file() {
  if (file_)
    ::unlink(temporary_.c_str());
}

void staged_file::append(std::string_view bytes) {
  write_all(file_.get(), bytes, "cannot write " + temporary_.string());
}

void staged_file::write_at(uint64_t offset, std::string_view bytes) {
  if (::lseek(file_.get(), static_cast<off_t>(offset), SEEK_SET) < 0)
    throw_errno("cannot write " + temporary_.string());
  append(bytes);
  ::sync_file_range(file_.get(), static_cast<off_t>(offset), std::ssize(bytes),
                    SYNC_FILE_RANGE_WRITE);
}

void staged_file::commit(const std::filesystem::path& name) {
  if (::fsync(file_.get()) != 0 || ::rename(temporary_.c_str(), name.c_str()) != 0)
    throw_errno("cannot write " + name.string());
  file_.reset();
  sync_folder(name.parent_path());
}

void write_durably(const std::filesystem::path& name, std::string_view bytes) {
  staged_file file(name.parent_path() / ("." + name.filename().string() + ".partial"));
  file.append(bytes);
  file.commit(name);
}

void sync_folder(const std::filesystem::path& folder) {
  const unique_fd handle(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems cannot sync a folder, and do not need to.
  if (!handle || (::fsync(handle.get()) != 0 && errno != EINVAL))
    throw_errno("cannot write " + folder.string());
}

bool try_lock(const unique_fd& file) {
  // On a file system without locks, going on unprotected is the lesser harm.
  return ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

} // namespace troupe
