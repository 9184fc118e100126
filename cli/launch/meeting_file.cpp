#include "cli/launch/meeting_file.hpp"

#include "base/errors.hpp"
#include "base/small_files.hpp"
#include "base/text.hpp"
#include "net/gate.hpp"

#include <cstring>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace troupe {

meeting_file::meeting_file(std::filesystem::path path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
  if (!file_)
    throw input_error("cannot meet in " + printable(path_.string()) + ": " + std::strerror(errno));
}

bool meeting_file::claim() const {
  if (::flock(file_.get(), LOCK_EX | LOCK_NB) == 0)
    return true;
  if (errno != EWOULDBLOCK)
    throw_errno("cannot lock " + printable(path_.string()));
  return false;
}

void meeting_file::announce(const endpoint& supervisor) const {
  const auto what = "cannot write " + printable(path_.string());
  if (::ftruncate(file_.get(), 0) != 0)
    throw_errno(what);
  write_all(file_.get(), to_string(supervisor), what);
  ::fsync(file_.get());
}

endpoint meeting_file::announced() const {
  try {
    return parse_endpoint(read_small_file(path_).value_or(""));
  } catch (const input_error&) {
    throw gate_error(printable(path_.string()) + " names no host yet", false);
  }
}

} // namespace troupe
