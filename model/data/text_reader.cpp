#include "model/data/text_reader.hpp"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <cerrno>

namespace troupe {
namespace {

using namespace std::string_view_literals;

constexpr size_t text_piece_bytes = size_t{64} << 10;

bool is_control(unsigned char byte) {
  constexpr unsigned char escape = 0x1b;
  constexpr unsigned char dos_end = 0x1a;
  return byte < '\a' || (byte > '\r' && byte < ' ' && byte != escape && byte != dos_end);
}

/// Whether most pairs of bytes are a zero and, at `letter`, a character of text.
bool is_mostly_wide_ascii(std::string_view head, size_t letter) {
  size_t count = 0;
  for (size_t at = 0; at + 1 < head.size(); at += 2) {
    if (head[at + 1 - letter] != 0)
      continue;
    if (is_control(static_cast<unsigned char>(head[at + letter])))
      return false;
    ++count;
  }
  return count > head.size() / 4;
}

} // namespace

const char* wide_encoding_of(std::string_view head, bool unmarked_utf16) {
  if (head.starts_with("\xff\xfe\0\0"sv))
    return "UTF-32LE";
  if (head.starts_with("\0\0\xfe\xff"sv))
    return "UTF-32BE";
  if (head.starts_with("\xff\xfe"))
    return "UTF-16LE";
  if (head.starts_with("\xfe\xff"))
    return "UTF-16BE";
  if (unmarked_utf16 && is_mostly_wide_ascii(head, 0))
    return "UTF-16LE";
  return unmarked_utf16 && is_mostly_wide_ascii(head, 1) ? "UTF-16BE" : nullptr;
}

bool is_text(std::string_view head, bool unmarked_utf16) {
  // Real text has the odd stray byte. Of tokens' bytes, and random ones, a tenth or more are these.
  return wide_encoding_of(head, unmarked_utf16) != nullptr ||
         std::ranges::count_if(head, is_control) * 50 <= std::ssize(head);
}

void text_reader::close_converter::operator()(void* converter) const {
  ::iconv_close(converter);
}

text_reader::text_reader(byte_reader& file) : file_(file) {
  file.rewind();
  if (const char* encoding = wide_encoding_of(file.head(), /*unmarked_utf16=*/true)) {
    iconv_t converter = ::iconv_open("UTF-8", encoding);
    if (reinterpret_cast<intptr_t>(converter) == -1)
      file.fail(fmt::format("this system cannot read {}; save the file as UTF-8", encoding));
    converter_.reset(converter);
  }
}

std::string_view text_reader::next() {
  const bool first = file_.position() == 0;
  const auto kept = converter_ ? stored_.size() : 0;
  stored_.resize(text_piece_bytes);
  stored_.resize(kept + file_.read(std::span(stored_).subspan(kept)));
  std::string_view piece = stored_;
  if (converter_) {
    const bool last = stored_.size() < text_piece_bytes;
    converted_.resize(2 * stored_.size());
    char* from = stored_.data();
    char* to = converted_.data();
    size_t unread = stored_.size();
    size_t room = converted_.size();
    ::iconv(converter_.get(), &from, &unread, &to, &room);
    // A character may lie across two pieces.
    if (unread > 0 && (last || errno != EINVAL))
      file_.fail(fmt::format("this starts as UTF-16 or UTF-32 text, but byte {} is not; save the "
                             "file again",
                             file_.position() - unread));
    stored_.erase(0, stored_.size() - unread);
    piece = {converted_.data(), to};
  }
  // Programs that add a mark do not always look for one first.
  while (first && piece.starts_with(utf8_mark))
    piece.remove_prefix(utf8_mark.size());
  return piece;
}

} // namespace troupe
