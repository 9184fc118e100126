#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <string_view>

namespace troupe {

/// All that the command prints, from any thread. Text is made printable here. Output that no one
/// reads any more is dropped: it must not end a job.
class screen {
public:
  screen();

  /// Whether standard output is a terminal that can redraw a line.
  bool is_terminal() const { return terminal_; }
  size_t width() const;
  size_t height() const;

  /// Where to wrap text: nowhere, unless it goes to a terminal.
  size_t wrap_width() const { return terminal_ ? width() : SIZE_MAX; }

  /// One line, or several, on standard output.
  void line(std::string_view text);
  void lines(std::string_view text);

  /// One line on standard error.
  void error(std::string_view text);

  /// Like `error`, for threads that must not block: it is dropped if the reader has stalled.
  void notice(std::string_view text);
  auto notices() {
    return [this](const std::string& text) { notice(text); };
  }

  /// Draws a line below all others on a terminal, in place of the last; empty text removes it.
  void footer(std::string_view text);

  /// Writes text of troupe's own as it is, escape codes too: to a terminal, or else to standard
  /// error.
  void draw(std::string_view bytes);

  /// While set, the caller has the terminal to itself, and lines for it are kept back: the last
  /// thousand. Clearing it prints them.
  void hold(bool holding);
  bool has_held_lines();
  void print_held_lines();

  /// Throws if standard output could not be written, for another reason than a reader that left.
  void require_written();

private:
  void print(int stream, const std::string& text);
  void flush_held();
  void put(int stream, std::string_view bytes);

  std::timed_mutex mutex_;
  bool terminal_;
  std::string footer_;
  bool holding_ = false;
  std::deque<std::pair<int, std::string>> held_; ///< With their streams.
  size_t dropped_ = 0;
  int write_error_ = 0;
};

} // namespace troupe
