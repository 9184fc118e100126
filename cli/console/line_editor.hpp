#pragma once

#include "cli/console/command_history.hpp"
#include "cli/console/completion.hpp"
#include "cli/display/screen.hpp"

#include <clocale>
#include <optional>
#include <stop_token>

namespace troupe {

/// Reads lines from a terminal through libedit. What other threads print meanwhile appears above
/// the prompt, and leaves what was typed alone.
class line_editor {
public:
  using completer = std::function<std::vector<completion>(std::string_view line)>;

  line_editor(screen& out, std::string prompt, const std::filesystem::path& history_file,
              completer complete);
  line_editor(const line_editor&) = delete;
  line_editor& operator=(const line_editor&) = delete;
  ~line_editor();

  /// The next line, which is empty if Ctrl-C or `stop` has dropped it; nothing after Ctrl-D.
  std::optional<std::string> next(const std::stop_token& stop);

private:
  static line_editor& owner_of(EditLine* editor);

  int read_character(wchar_t& character);
  void tend_terminal();
  void erase_input();
  int drop_line();
  unsigned char complete_word();

  /// The row of the prompt's in which `end` lies, from 0.
  size_t row_of(const wchar_t* end) const;

  screen& out_;
  std::string prompt_;
  completer complete_;
  locale_t utf8_;
  std::optional<command_history> history_;
  EditLine* editor_ = nullptr;
  std::stop_token stop_;
  size_t width_ = 0;
  bool dropped_ = false;
  bool has_terminal_ = false; ///< Whether this line has had it in raw mode.
};

} // namespace troupe
