#pragma once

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

  /// Shows a prompt. Until `end_prompt`, lines appear above it and leave what was typed alone.
  void prompt(std::string_view text);
  void end_prompt(bool line_was_entered);

  /// Throws if standard output could not be written, for another reason than a reader that left.
  void require_written();

private:
  void print(int stream, const std::string& text);
  void put(int stream, std::string_view bytes);

  std::timed_mutex mutex_;
  bool terminal_;
  std::string footer_;
  bool prompting_ = false;
  int write_error_ = 0;
};

} // namespace troupe
