#pragma once

#include "cli/display/screen.hpp"
#include "cli/display/watch_frame.hpp"

#include <chrono>
#include <optional>
#include <termios.h>

namespace troupe {

/// Has a terminal to itself while it lives, and leaves it as it was.
class full_screen {
public:
  explicit full_screen(screen& out);
  full_screen(const full_screen&) = delete;
  full_screen& operator=(const full_screen&) = delete;
  ~full_screen();

  /// Whether standard input is the keyboard.
  bool takes_keys() const { return cooked_.has_value(); }

  /// Draws the rows that have changed. Without colours if `NO_COLOR` is set.
  void show(const std::vector<frame_row>& rows);

  /// Waits up to `patience` for a key. Ctrl-C is one; Ctrl-Z and Ctrl-L are dealt with here. A
  /// terminal that has gone gives Ctrl-C.
  std::optional<char> read_key(std::chrono::milliseconds patience);

private:
  void enter();
  void leave();

  screen& out_;
  bool has_colour_;
  std::optional<termios> cooked_;
  std::vector<frame_row> shown_;
  std::pair<size_t, size_t> size_;
};

/// The byte that a letter gives with the Control key.
constexpr char control(char letter) {
  return static_cast<char>(letter - 'A' + 1);
}

} // namespace troupe
