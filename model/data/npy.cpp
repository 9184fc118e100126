#include "model/data/npy.hpp"

#include "base/text.hpp"
#include "model/data/stored_array.hpp"

#include <fmt/format.h>

#include <bit>
#include <charconv>
#include <set>

namespace troupe {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr const char* npy_header = ".npy header";
constexpr uint32_t max_npy_header_bytes = 1U << 16U;

/// Reads the Python literal that describes the array.
class npy_description {
public:
  npy_description(const byte_reader& file, std::string_view text) : file_(file), rest_(text) {}

  array_layout parse() {
    std::set<std::string_view> keys;
    expect("{");
    while (!take("}")) {
      const auto key = quoted();
      expect(":");
      require(keys.insert(key).second);
      if (key == "descr")
        read_type();
      else if (key == "fortran_order")
        read_order();
      else if (key == "shape")
        read_shape();
      else
        require(false);
      require(take(",") || rest_.starts_with('}'));
    }
    skip_blanks();
    require(keys.size() == 3 && rest_.empty());
    check_dimensions(file_, npy_header, layout_.sizes.size());
    return layout_;
  }

private:
  void read_type() {
    constexpr auto codes = std::to_array<std::string_view>(
        {"u1", "i1", "i2", "i4", "f4", "f8", "u2", "u4", "i8", "u8", "f2", "b1"});
    if (take("["))
      file_.fail("this array has named fields; save a plain array of numbers");
    const auto written = quoted();
    auto code = written;
    layout_.big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0)
      code.remove_prefix(1);
    if (code.starts_with('O'))
      file_.fail("this array holds pickled Python objects, which are never loaded; save it with "
                 "a numeric type, as in array.astype(\"float32\")");
    const auto* found = std::ranges::find(codes, code);
    if (found == codes.end())
      file_.fail("this array has the type " + in_quotes(written) +
                 "; save it as bool, or as whole or real numbers of up to 64 bits");
    layout_.type = static_cast<element_type>(found - codes.begin());
  }

  void read_order() {
    layout_.column_major = take("True");
    require(layout_.column_major || take("False"));
  }

  void read_shape() {
    expect("(");
    while (!take(")")) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), size);
      require(error == std::errc() && size >= 0);
      rest_ = {end, rest_.end()};
      take("L"); // Python 2 marks long integers.
      layout_.sizes.push_back(size);
      require(take(",") || rest_.starts_with(')'));
    }
  }

  std::string_view quoted() {
    const char quote = take("'") ? '\'' : '"';
    require(quote == '\'' || take("\""));
    const auto end = rest_.find(quote);
    require(end != std::string_view::npos);
    const auto text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void skip_blanks() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view token) {
    skip_blanks();
    const bool found = rest_.starts_with(token);
    rest_.remove_prefix(found ? token.size() : 0);
    return found;
  }

  void expect(std::string_view token) { require(take(token)); }

  void require(bool condition) const {
    if (!condition)
      file_.fail("the .npy header is damaged before " + in_quotes(rest_) + "; save the file again");
  }

  const byte_reader& file_;
  std::string_view rest_;
  array_layout layout_{.format = file_format::npy, .header = npy_header};
};

} // namespace

bool is_npy(std::string_view head) {
  return head.starts_with(npy_magic);
}

decoded_file decode_npy(byte_reader& file, const decode_options& options) {
  std::array<char, npy_magic.size() + 2> start = {};
  read_header(file, npy_header, start);
  const int version = static_cast<unsigned char>(start[npy_magic.size()]);
  if (version < 1 || version > 3)
    file.fail(fmt::format("this .npy file has version {}; 1 to 3 are supported", version));
  std::array<char, 4> word = {};
  read_header(file, npy_header, std::span(word).first(version == 1 ? 2 : 4));
  const auto length = std::bit_cast<uint32_t>(word);
  if (length > max_npy_header_bytes)
    file.fail(fmt::format("the .npy header claims to take {} bytes, over the limit of {}", length,
                          max_npy_header_bytes));
  std::string text(length, '\0');
  read_header(file, npy_header, text);
  return decode_elements(file, npy_description(file, text).parse(), options);
}

} // namespace troupe
