#include "cli/console/full_screen.hpp"

#include <fmt/format.h>

#include <csignal>
#include <cstdlib>
#include <poll.h>
#include <unistd.h>

namespace troupe {
namespace {

// The other screen, no cursor and no wrapping; and back.
constexpr std::string_view enter_codes = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view leave_codes = "\x1b[?7h\x1b[?25h\x1b[?1049l";

std::string painted(const frame_row& row) {
  constexpr const char* codes[] = {"", "1", "2", "33", "1;31"};
  return row.shown == tone::plain
             ? row.text
             : fmt::format("\x1b[{}m{}\x1b[0m", codes[static_cast<int>(row.shown)], row.text);
}

} // namespace

full_screen::full_screen(screen& out) : out_(out) {
  const char* no_colour = std::getenv("NO_COLOR");
  has_colour_ = no_colour == nullptr || *no_colour == '\0';
  if (termios modes{}; ::tcgetattr(STDIN_FILENO, &modes) == 0)
    cooked_ = modes;
  out_.hold(true);
  enter();
}

full_screen::~full_screen() {
  leave();
  out_.hold(false);
}

void full_screen::enter() {
  if (cooked_) {
    auto raw = *cooked_;
    // With no signals from the keyboard, no key can end the process before the terminal is
    // restored.
    raw.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO | ISIG);
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VTIME] = 0;
    ::tcsetattr(STDIN_FILENO, TCSANOW, &raw);
  }
  out_.draw(enter_codes);
  size_ = {};
}

void full_screen::leave() {
  out_.draw(leave_codes);
  if (cooked_)
    ::tcsetattr(STDIN_FILENO, TCSANOW, &*cooked_);
}

void full_screen::show(const std::vector<frame_row>& rows) {
  std::string bytes;
  if (const std::pair size(out_.width(), out_.height()); std::exchange(size_, size) != size) {
    bytes = "\x1b[2J";
    shown_.clear();
  }
  shown_.resize(std::max(shown_.size(), rows.size()));
  for (size_t at = 0; at < shown_.size(); ++at) {
    const auto row = at < rows.size() ? rows[at] : frame_row();
    if (std::exchange(shown_[at], row) != row)
      bytes += fmt::format("\x1b[{};1H\x1b[2K{}", at + 1, has_colour_ ? painted(row) : row.text);
  }
  out_.draw(bytes);
}

std::optional<char> full_screen::read_key(std::chrono::milliseconds patience) {
  // A shell has had the terminal while this process was stopped.
  if (termios now{}; cooked_ && ::tcgetattr(STDIN_FILENO, &now) == 0 && (now.c_lflag & ICANON) != 0)
    enter();
  pollfd keys{takes_keys() ? STDIN_FILENO : -1, POLLIN, 0};
  if (::poll(&keys, 1, static_cast<int>(patience.count())) <= 0)
    return {};
  char key = 0;
  if (const auto count = ::read(STDIN_FILENO, &key, 1); count <= 0)
    return count < 0 && (errno == EINTR || errno == EAGAIN) ? std::nullopt
                                                            : std::optional(control('C'));
  if (key == control('Z')) {
    leave();
    ::kill(0, SIGTSTP);
    enter();
  } else if (key == control('L')) {
    size_ = {};
  }
  return key;
}

} // namespace troupe
