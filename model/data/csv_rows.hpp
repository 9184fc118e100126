#pragma once

#include "model/data/text_reader.hpp"

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct csv_parser;

namespace troupe {

inline constexpr size_t max_row_bytes = size_t{16} << 20;
inline constexpr size_t max_columns = 1'000'000;

/// The cells of one row, without the blanks around them and without empty ones at its end.
class csv_row {
public:
  int64_t line = 0;   ///< Where it starts, counting from 1.
  size_t written = 0; ///< Its cells, with the empty ones at its end.

  size_t size() const { return ends_.size(); }

  /// Empty past the row's end.
  std::string_view operator[](size_t column) const;

private:
  friend class csv_rows;

  std::string text_;
  std::vector<uint32_t> ends_;
};

/// Splits a text file into rows, from its start.
class csv_rows {
public:
  /// Lines before `first_line` are passed over. Unless `strict`, bad quotes and overlong rows
  /// raise no error.
  csv_rows(byte_reader& file, char separator, bool strict, int64_t first_line = 1);

  /// The next row that has anything in it, valid until the next call; null at the end.
  const csv_row* next();

private:
  struct free_parser {
    void operator()(csv_parser* parser) const;
  };

  std::string_view next_part_of_line();
  bool read_row();
  [[noreturn]] void fail(const std::string& problem) const;
  static void end_cell(void* text, size_t size, void* self) noexcept;
  static void end_row(int, void* self) noexcept;

  byte_reader& file_;
  text_reader text_;
  std::unique_ptr<csv_parser, free_parser> parser_;
  bool strict_;
  int64_t first_line_;
  std::string_view unread_;
  int64_t line_ = 0;
  char last_byte_ = '\n';
  csv_row row_;
  bool row_ended_ = false;
};

} // namespace troupe
