#include "model/data/csv_rows.hpp"

#include <csv.h>
#include <fmt/format.h>

#include <algorithm>

namespace troupe {
namespace {

std::string_view without_blanks(std::string_view cell) {
  // Beside ASCII's: the no-break space, and the end-of-file mark of DOS tools.
  constexpr auto blanks = std::to_array<std::string_view>({" ", "\t", "\xc2\xa0", "\x1a"});
  for (size_t size = 0; size != cell.size();) {
    size = cell.size();
    for (const auto blank : blanks) {
      cell.remove_prefix(cell.starts_with(blank) ? blank.size() : 0);
      cell.remove_suffix(cell.ends_with(blank) ? blank.size() : 0);
    }
  }
  return cell;
}

} // namespace

std::string_view csv_row::operator[](size_t column) const {
  if (column >= ends_.size())
    return {};
  const size_t begin = column == 0 ? 0 : ends_[column - 1];
  return {text_.data() + begin, ends_[column] - begin};
}

void csv_rows::free_parser::operator()(csv_parser* parser) const {
  ::csv_free(parser);
  delete parser;
}

csv_rows::csv_rows(byte_reader& file, char separator, bool strict, int64_t first_line)
    : file_(file), text_(file), parser_(new csv_parser{}), strict_(strict),
      first_line_(first_line) {
  ::csv_init(parser_.get(), CSV_REPALL_NL | (strict ? CSV_STRICT | CSV_STRICT_FINI : 0));
  ::csv_set_delim(parser_.get(), static_cast<unsigned char>(separator));
  ::csv_set_blk_size(parser_.get(), size_t{64} << 10);
  if (separator == '\t')
    ::csv_set_space_func(parser_.get(), [](unsigned char byte) { return byte == ' ' ? 1 : 0; });
}

const csv_row* csv_rows::next() {
  while (read_row()) {
    if (row_.text_.empty())
      continue;
    row_.written = row_.size();
    while (row_[row_.size() - 1].empty())
      row_.ends_.pop_back();
    return &row_;
  }
  return nullptr;
}

// libcsv counts no lines. Given one at most, it also ends one row at most.
std::string_view csv_rows::next_part_of_line() {
  if (unread_.empty())
    unread_ = text_.next();
  if (unread_.empty())
    return {};
  if (last_byte_ == '\n' || (last_byte_ == '\r' && unread_.front() != '\n'))
    ++line_;
  const auto* end = std::ranges::find_if(unread_, [](char c) { return c == '\n' || c == '\r'; });
  const auto part = unread_.substr(0, static_cast<size_t>(end - unread_.begin()) + 1);
  unread_.remove_prefix(part.size());
  last_byte_ = part.back();
  return part;
}

bool csv_rows::read_row() {
  row_.text_.clear();
  row_.ends_.clear();
  row_ended_ = false;
  for (size_t bytes = 0; !row_ended_;) {
    const auto part = next_part_of_line();
    if (part.empty()) {
      if (::csv_fini(parser_.get(), end_cell, end_row, this) != 0)
        fail("the quote that opens this cell is never closed");
      return row_ended_;
    }
    if (line_ < first_line_)
      continue;
    if (bytes == 0)
      row_.line = line_;
    bytes += part.size();
    if (::csv_parse(parser_.get(), part.data(), part.size(), end_cell, end_row, this) !=
        part.size())
      fail("a quote is out of place; put the whole cell in quotes, and double those inside it");
    if (bytes <= max_row_bytes && row_.size() <= max_columns)
      continue;
    if (!strict_)
      return false;
    fail(fmt::format("a row holds {} MiB and {} columns at most; is a quote not closed?",
                     max_row_bytes >> 20, max_columns));
  }
  return true;
}

void csv_rows::fail(const std::string& problem) const {
  file_.fail(fmt::format("line {}, column {}: {}", row_.line, row_.size() + 1, problem));
}

void csv_rows::end_cell(void* text, size_t size, void* self) noexcept {
  auto& row = static_cast<csv_rows*>(self)->row_;
  row.text_ += without_blanks({static_cast<const char*>(text), size});
  row.ends_.push_back(static_cast<uint32_t>(row.text_.size()));
}

void csv_rows::end_row(int, void* self) noexcept {
  static_cast<csv_rows*>(self)->row_ended_ = true;
}

} // namespace troupe
