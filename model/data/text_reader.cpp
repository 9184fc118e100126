#include "model/data/text_reader.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe {
namespace {

constexpr size_t text_piece_bytes = size_t{64} << 10;

bool is_control(unsigned char byte) {
  constexpr unsigned char escape = 0x1b;
  constexpr unsigned char dos_end = 0x1a;
  return byte < '\a' || (byte > '\r' && byte < ' ' && byte != escape && byte != dos_end);
}

} // namespace

bool is_text(std::string_view head, bool unmarked_utf16) {
  // Real text has the odd stray byte. Of tokens' bytes, and random ones, a tenth or more are these.
  return wide_encoding_of(head, unmarked_utf16) != nullptr ||
         std::ranges::count_if(head, is_control) * 50 <= std::ssize(head);
}

text_reader::text_reader(byte_reader& file)
    : file_(file), encoding_(wide_encoding_of(file.head(), /*unmarked_utf16=*/true)) {
  file.rewind();
}

std::string_view text_reader::next() {
  const bool first = file_.position() == 0;
  const auto kept = encoding_ != nullptr ? stored_.size() : 0;
  stored_.resize(text_piece_bytes);
  stored_.resize(kept + file_.read(std::span(stored_).subspan(kept)));
  std::string_view piece = stored_;
  if (encoding_ != nullptr) {
    const bool last = stored_.size() < text_piece_bytes;
    converted_ = take_as_utf8(piece, encoding_);
    // A character may lie across two pieces.
    const auto unread = piece.size();
    if (unread > (last ? 0 : 3))
      file_.fail(fmt::format("this starts as UTF-16 or UTF-32 text, but byte {} is not; save the "
                             "file again",
                             file_.position() - unread));
    stored_.erase(0, stored_.size() - unread);
    piece = converted_;
  }
  // Programs that add a mark do not always look for one first.
  while (first && piece.starts_with(utf8_mark))
    piece.remove_prefix(utf8_mark.size());
  return piece;
}

} // namespace troupe
