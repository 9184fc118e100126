#include "cli/line_reader.hpp"

#include "base/errors.hpp"

#include <cerrno>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

namespace troupe {

line_reader::line_reader() : wake_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!wake_)
    throw_errno("cannot read standard input");
}

std::optional<std::string> line_reader::next(const std::stop_token& stop) {
  constexpr size_t longest_line = 65536;
  const std::stop_callback wake(stop, [this] { ::eventfd_write(wake_.get(), 1); });
  while (!stop.stop_requested()) {
    const size_t end = unread_.find_first_of("\r\n");
    if (std::min(end, unread_.size()) > longest_line) {
      unread_.clear();
      throw input_error("a line is longer than 64 KiB, which no command is");
    }
    if (end != std::string::npos) {
      const size_t start = unread_.starts_with("\xEF\xBB\xBF") ? 3 : 0;
      auto line = unread_.substr(start, end - start);
      unread_.erase(0, end + 1);
      return line;
    }

    pollfd sources[] = {{STDIN_FILENO, POLLIN, 0}, {wake_.get(), POLLIN, 0}};
    ::poll(sources, 2, -1);
    eventfd_t wakes = 0;
    ::eventfd_read(wake_.get(), &wakes);
    if (sources[0].revents == 0)
      continue;
    char block[4096];
    const auto count = ::read(STDIN_FILENO, block, sizeof block);
    if (count > 0)
      unread_.append(block, static_cast<size_t>(count));
    else if (count < 0 && (errno == EINTR || errno == EAGAIN))
      continue;
    else if (unread_.empty())
      break;
    else
      unread_ += '\n';
  }
  return std::nullopt;
}

} // namespace troupe
