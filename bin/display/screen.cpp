#include "bin/display/screen.hpp"

#include "bin/display/layout.hpp"
#include "config/text.hpp"

#include <cerrno>
#include <cstdlib>
#include <poll.h>
#include <sys/ioctl.h>
#include <system_error>
#include <unistd.h>

namespace troupe {
namespace {

constexpr std::string_view erase_rest = "\x1b[K";

/// Scrolls if need be, opens a row above the cursor's, fills it, and puts the cursor back.
std::string row_above_cursor(std::string_view text) {
  return "\033D\033[A\0337\r\033[L" + std::string(text) + "\0338\033[B";
}

} // namespace

screen::screen() {
  const char* kind = std::getenv("TERM");
  terminal_ = ::isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t screen::width() const {
  winsize size{};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void screen::line(std::string_view text) {
  const std::lock_guard lock(mutex_);
  print(STDOUT_FILENO, printable(text));
}

void screen::lines(std::string_view text) {
  std::string all;
  while (!text.empty()) {
    const auto first = text.substr(0, text.find('\n'));
    all += printable(first) + '\n';
    text.remove_prefix(std::min(text.size(), first.size() + 1));
  }
  const std::lock_guard lock(mutex_);
  if (!all.empty())
    print(STDOUT_FILENO, all.substr(0, all.size() - 1));
}

void screen::error(std::string_view text) {
  const std::lock_guard lock(mutex_);
  print(STDERR_FILENO, "troupe: " + printable(text));
}

void screen::notice(std::string_view text) {
  constexpr std::chrono::milliseconds longest_wait(50);
  const std::unique_lock lock(mutex_, longest_wait);
  pollfd room{STDERR_FILENO, POLLOUT, 0};
  if (lock && ::poll(&room, 1, 0) == 1)
    print(STDERR_FILENO, "troupe: " + printable(text));
}

void screen::footer(std::string_view text) {
  const std::lock_guard lock(mutex_);
  // A full row would wrap on some terminals, and could then not be redrawn.
  std::string fitted(first_columns(printable(text), width() - 1));
  if (!terminal_ || fitted == footer_)
    return;
  footer_ = std::move(fitted);
  put(STDOUT_FILENO, "\r" + footer_ + std::string(erase_rest));
}

void screen::prompt(std::string_view text) {
  const std::lock_guard lock(mutex_);
  put(terminal_ ? STDOUT_FILENO : STDERR_FILENO, text);
  prompting_ = terminal_;
}

void screen::end_prompt(bool line_was_entered) {
  const std::lock_guard lock(mutex_);
  prompting_ = false;
  if (!line_was_entered)
    put(terminal_ ? STDOUT_FILENO : STDERR_FILENO, "\n");
}

void screen::require_written() {
  const std::lock_guard lock(mutex_);
  if (write_error_ != 0)
    throw std::system_error(write_error_, std::generic_category(), "cannot write the output");
}

void screen::print(int stream, const std::string& text) {
  if (prompting_ && ::isatty(stream) == 1) {
    for (std::string_view rest = text; !rest.empty();) {
      const auto row = first_columns(rest.substr(0, rest.find('\n')), width());
      if (!row.empty())
        put(stream, row_above_cursor(row));
      rest.remove_prefix(row.empty() ? 1 : row.size());
    }
    return;
  }
  if (!footer_.empty())
    put(STDOUT_FILENO, "\r" + std::string(erase_rest));
  put(stream, text + "\n");
  put(STDOUT_FILENO, footer_);
}

void screen::put(int stream, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto count = ::write(stream, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (errno == EAGAIN) { // Whoever shares the stream has made it non-blocking.
      pollfd room{stream, POLLOUT, 0};
      ::poll(&room, 1, -1);
    } else if (errno != EINTR) {
      if (stream == STDOUT_FILENO && errno != EPIPE)
        write_error_ = errno;
      return;
    }
  }
}

} // namespace troupe
