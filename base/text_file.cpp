#include "base/text_file.hpp"

#include "base/encoding.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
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

bool is_binary_byte(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return byte < ' ' && (byte < '\t' || byte > '\r');
}

} // namespace

std::vector<std::string> read_lines(const std::filesystem::path& file) {
  auto text = read_bounded(file);
  if (const char* encoding = wide_encoding_of(text, /*unmarked_utf16=*/true)) {
    std::string_view rest = text;
    if (auto converted = take_as_utf8(rest, encoding); rest.empty())
      text = std::move(converted);
  }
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
