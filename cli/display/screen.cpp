#include "cli/display/screen.hpp"

#include "base/text.hpp"
#include "cli/display/layout.hpp"

#include <cerrno>
#include <cstdlib>
#include <poll.h>
#include <sys/ioctl.h>
#include <system_error>
#include <unistd.h>
#include <utility>

namespace troupe {
namespace {

constexpr std::string_view erase_rest = "\x1b[K";

constexpr size_t most_held_lines = 1000;

winsize window_size() {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return size;
}

} // namespace

screen::screen() {
  const char* kind = std::getenv("TERM");
  terminal_ = ::isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t screen::width() const {
  const size_t columns = window_size().ws_col;
  return columns > 0 ? columns : 80;
}

size_t screen::height() const {
  const size_t rows = window_size().ws_row;
  return rows > 0 ? rows : 24;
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

void screen::draw(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  put(terminal_ ? STDOUT_FILENO : STDERR_FILENO, bytes);
}

void screen::hold(bool holding) {
  const std::lock_guard lock(mutex_);
  holding_ = holding;
  if (!holding)
    flush_held();
}

bool screen::has_held_lines() {
  const std::lock_guard lock(mutex_);
  return !held_.empty();
}

void screen::print_held_lines() {
  const std::lock_guard lock(mutex_);
  flush_held();
}

void screen::flush_held() {
  if (dropped_ > 0)
    put(STDOUT_FILENO, "[" + std::to_string(std::exchange(dropped_, 0)) + " lines left out]\n");
  for (const auto& [stream, text] : std::exchange(held_, {}))
    put(stream, text + "\n");
}

void screen::require_written() {
  const std::lock_guard lock(mutex_);
  if (write_error_ != 0)
    throw std::system_error(write_error_, std::generic_category(), "cannot write the output");
}

void screen::print(int stream, const std::string& text) {
  if (holding_ && ::isatty(stream) == 1) {
    held_.emplace_back(stream, text);
    if (held_.size() > most_held_lines) {
      held_.pop_front();
      ++dropped_;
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
