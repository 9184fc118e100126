#include "config/text_file.hpp"

#include "config/errors.hpp"
#include "config/text.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <iconv.h>
#include <memory>
#include <system_error>

namespace troupe {
namespace {

[[noreturn]] void refuse_file(const std::filesystem::path& file, const std::string& why) {
  throw input_error(printable(file.string()) + ": " + why);
}

/// Reads without asking for the size, so that a pipe works and an endless device does no harm.
std::string read_bounded(const std::filesystem::path& file) {
  const std::unique_ptr<FILE, int (*)(FILE*)> stream(std::fopen(file.c_str(), "rbe"), std::fclose);
  std::string bytes(max_settings_bytes + 1, '\0');
  if (stream)
    bytes.resize(std::fread(bytes.data(), 1, bytes.size(), stream.get()));
  if (!stream || std::ferror(stream.get()) != 0) {
    if (errno == EISDIR)
      refuse_file(file, "this is a folder; name an INI file");
    refuse_file(file, "cannot read the settings: " + std::generic_category().message(errno));
  }
  if (bytes.size() > max_settings_bytes)
    refuse_file(file, "a settings file holds 1 MiB at most; is this a data file?");
  return bytes;
}

/// The name that iconv has for the encoding of `bytes`, or null for any that extends ASCII.
const char* wide_encoding(std::string_view bytes) {
  if (bytes.starts_with(std::string_view("\xff\xfe\0\0", 4)))
    return "UTF-32LE";
  if (bytes.starts_with("\xff\xfe") || (bytes.size() > 1 && bytes[0] != 0 && bytes[1] == 0))
    return "UTF-16LE";
  if (bytes.starts_with("\xfe\xff") || (bytes.size() > 1 && bytes[0] == 0 && bytes[1] != 0))
    return "UTF-16BE";
  return nullptr;
}

/// Leaves `bytes` as they are unless all of them are text in `encoding`.
void convert_to_utf8(std::string& bytes, const char* encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return;
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  ::iconv(converter, &from, &unread, &to, &room);
  ::iconv_close(converter);
  if (unread == 0)
    bytes = text.substr(0, text.size() - room);
}

bool is_binary_byte(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return byte < ' ' && (byte < '\t' || byte > '\r');
}

} // namespace

std::vector<std::string> read_lines(const std::filesystem::path& file) {
  auto text = read_bounded(file);
  if (const char* encoding = wide_encoding(text))
    convert_to_utf8(text, encoding);
  if (text.ends_with('\x1a')) // The end-of-file mark of DOS tools.
    text.pop_back();
  if (std::ranges::any_of(text, is_binary_byte))
    refuse_file(file, "this is not a text file; name an INI file");

  std::vector<std::string> lines(1);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n')
      continue;
    if (text[i] == '\r' || text[i] == '\n')
      lines.emplace_back();
    else
      lines.back() += text[i];
  }
  return lines;
}

} // namespace troupe
