#include "cli/console/line_editor.hpp"

#include "cli/console/full_screen.hpp"
#include "cli/display/layout.hpp"

#include <fmt/format.h>

#include <cwchar>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

namespace troupe {
namespace {

constexpr int tending_interval_ms = 50;

/// libedit takes its encoding from the locale. This changes only the calling thread's.
class thread_locale {
public:
  explicit thread_locale(locale_t locale) : before_(::uselocale(locale)) {}
  thread_locale(const thread_locale&) = delete;
  thread_locale& operator=(const thread_locale&) = delete;
  ~thread_locale() { ::uselocale(before_); }

private:
  locale_t before_;
};

/// What all of them go on with, in whole characters and escapes.
std::string common_rest(const std::vector<completion>& all) {
  const auto& first = all.front().rest;
  size_t length = first.size();
  for (const auto& each : all)
    length = std::min<size_t>(length, std::ranges::mismatch(first, each.rest).in1 - first.begin());
  const auto continues = [](char byte) {
    return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80;
  };
  while (length > 0 && length < first.size() &&
         (continues(first[length]) || first[length - 1] == '\\'))
    --length;
  return first.substr(0, length);
}

std::string in_columns(const std::vector<completion>& all, size_t width) {
  const size_t shown = std::min<size_t>(all.size(), 100);
  size_t widest = 0;
  for (size_t at = 0; at < shown; ++at)
    widest = std::max(widest, columns_of(all[at].shown));
  const size_t in_a_row = std::max<size_t>(width / (widest + 2), 1);
  std::vector<std::vector<std::string>> rows((shown + in_a_row - 1) / in_a_row);
  for (size_t at = 0; at < shown; ++at)
    rows[at % rows.size()].push_back(all[at].shown);
  return table(rows) + (shown < all.size() ? fmt::format("and {} more\n", all.size() - shown) : "");
}

} // namespace

line_editor::line_editor(screen& out, std::string prompt, const std::filesystem::path& history_file,
                         completer complete)
    : out_(out), prompt_(std::move(prompt)), complete_(std::move(complete)),
      utf8_(::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)) {
  const thread_locale encoding(utf8_);
  history_.emplace(history_file);
  editor_ = ::el_init("troupe", stdin, stdout, stderr);
  if (editor_ == nullptr)
    throw std::runtime_error("cannot set up line editing");
  ::el_set(editor_, EL_CLIENTDATA, this);
  ::el_set(editor_, EL_EDITOR, "emacs");
  ::el_set(editor_, EL_HIST, ::history, history_->handle());
  ::el_set(editor_, EL_PROMPT, +[](EditLine* editor) { return owner_of(editor).prompt_.data(); });
  ::el_set(
      editor_, EL_GETCFN, +[](EditLine* editor, wchar_t* character) {
        return owner_of(editor).read_character(*character);
      });
  ::el_set(
      editor_, EL_ADDFN, "troupe-complete", "Complete the word",
      +[](EditLine* editor, int) { return owner_of(editor).complete_word(); });
  ::el_set(editor_, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  ::el_set(editor_, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  ::el_source(editor_, nullptr);
  ::el_set(editor_, EL_BIND, "^I", "troupe-complete", nullptr);
}

line_editor::~line_editor() {
  ::el_end(editor_);
  if (utf8_ != nullptr)
    ::freelocale(utf8_);
}

line_editor& line_editor::owner_of(EditLine* editor) {
  void* owner = nullptr;
  ::el_get(editor, EL_CLIENTDATA, &owner);
  return *static_cast<line_editor*>(owner);
}

std::optional<std::string> line_editor::next(const std::stop_token& stop) {
  const thread_locale encoding(utf8_);
  stop_ = stop;
  dropped_ = has_terminal_ = false;
  width_ = out_.width();
  out_.hold(true);
  // Before the prompt shows, so that the terminal does not echo what is typed at once.
  ::el_set(editor_, EL_PREP_TERM, 1);
  int count = 0;
  const char* typed = ::el_gets(editor_, &count);
  std::fflush(stdout);
  if (typed == nullptr || dropped_)
    out_.draw("\n");
  out_.hold(false);
  if (typed == nullptr || dropped_)
    return dropped_ ? std::optional<std::string>("") : std::nullopt;
  std::string line(typed);
  line.erase(line.find_last_not_of("\r\n") + 1);
  history_->add(line);
  return line;
}

int line_editor::read_character(wchar_t& character) {
  for (std::mbstate_t state{};;) {
    tend_terminal();
    pollfd keys{STDIN_FILENO, POLLIN, 0};
    const bool ready = !dropped_ && ::poll(&keys, 1, tending_interval_ms) > 0;
    if (dropped_ || stop_.stop_requested())
      return drop_line();
    if (!ready)
      continue;
    // One at a time, so that what is typed ahead is left for the command that this line starts.
    char byte = 0;
    const auto count = ::read(STDIN_FILENO, &byte, 1);
    if (count < 0 && (errno == EINTR || errno == EAGAIN))
      continue;
    if (count <= 0)
      return 0;
    if (byte == control('C'))
      return drop_line();
    const auto taken = std::mbrtowc(&character, &byte, 1, &state);
    if (taken <= 1)
      return 1;
    if (taken == static_cast<size_t>(-1))
      state = {};
  }
}

void line_editor::tend_terminal() {
  termios modes{};
  ::tcgetattr(STDIN_FILENO, &modes);
  // A shell has had the terminal while this process was stopped.
  const bool was_stopped = std::exchange(has_terminal_, true) && (modes.c_lflag & ICANON) != 0;
  if (was_stopped) {
    ::el_set(editor_, EL_PREP_TERM, 0);
    ::el_set(editor_, EL_PREP_TERM, 1);
    ::tcgetattr(STDIN_FILENO, &modes);
  }
  // As a signal, Ctrl-C could be overtaken by an Enter that follows it.
  if ((modes.c_lflag & ICANON) == 0 &&
      std::exchange(modes.c_cc[VINTR], _POSIX_VDISABLE) != _POSIX_VDISABLE)
    ::tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  const size_t width = out_.width();
  const bool resized = std::exchange(width_, width) != width;
  if (!was_stopped && !resized && !out_.has_held_lines())
    return;
  if (!was_stopped)
    erase_input();
  if (resized)
    ::el_resize(editor_);
  out_.print_held_lines();
  ::el_set(editor_, EL_REFRESH);
}

size_t line_editor::row_of(const wchar_t* end) const {
  size_t row = prompt_.size() / width_;
  size_t column = prompt_.size() % width_;
  for (const wchar_t* at = ::el_wline(editor_)->buffer; at < end; ++at) {
    const int columns = ::wcwidth(*at);
    const size_t cells = columns < 0 ? 2 : static_cast<size_t>(columns);
    column += cells;
    if (*at == L'\n' || column >= width_) {
      ++row;
      column = *at != L'\n' && column > width_ ? cells : 0;
    }
  }
  return row;
}

void line_editor::erase_input() {
  std::fflush(stdout);
  const size_t row = row_of(::el_wline(editor_)->cursor);
  out_.draw((row > 0 ? fmt::format("\x1b[{}A", row) : "") + "\r\x1b[J");
}

int line_editor::drop_line() {
  if (!std::exchange(dropped_, true)) {
    const auto* line = ::el_wline(editor_);
    std::fflush(stdout);
    out_.draw(std::string(row_of(line->lastchar) - row_of(line->cursor), '\n') +
              (line->cursor == line->lastchar ? "^C" : ""));
  }
  errno = ECANCELED;
  return -1;
}

unsigned char line_editor::complete_word() {
  const auto* line = ::el_line(editor_);
  const auto found = complete_({line->buffer, line->cursor});
  if (found.empty())
    return CC_ERROR;
  if (const auto rest = common_rest(found); !rest.empty())
    ::el_insertstr(editor_, rest.c_str());
  else
    out_.lines(in_columns(found, width_));
  return CC_REFRESH;
}

} // namespace troupe
