#include "base/small_files.hpp"

#include "base/scope_exit.hpp"
#include "base/unique_fd.hpp"

#include <algorithm>
#include <cerrno>
#include <fcntl.h>
#include <fstream>
#include <sstream>
#include <sys/stat.h>
#include <unistd.h>

namespace troupe {

void make_private_folder(const std::filesystem::path& folder) {
  std::filesystem::path so_far;
  for (const auto& part : folder) {
    so_far /= part;
    if (!std::filesystem::exists(so_far) && ::mkdir(so_far.c_str(), S_IRWXU) != 0 &&
        errno != EEXIST)
      throw_errno("cannot make " + so_far.string());
  }
}

void publish_file(const std::filesystem::path& file, std::string_view bytes, bool replace) {
  const auto what = "cannot write " + file.string();
  make_private_folder(file.parent_path());
  auto draft = file.string() + ".XXXXXX";
  const unique_fd out(::mkostemp(draft.data(), O_CLOEXEC));
  if (!out)
    throw_errno(what);
  const scope_exit removal([&] { ::unlink(draft.c_str()); });
  write_all(out.get(), bytes, what);
  const auto* from = draft.c_str();
  // Some file systems have no links, and others no RENAME_NOREPLACE.
  const auto place = [&] {
    return replace
               ? ::rename(from, file.c_str()) == 0
               : ::link(from, file.c_str()) == 0 || errno == EEXIST ||
                     ::renameat2(AT_FDCWD, from, AT_FDCWD, file.c_str(), RENAME_NOREPLACE) == 0 ||
                     errno == EEXIST;
  };
  if (::fsync(out.get()) != 0 || !place())
    throw_errno(what);
}

std::optional<std::string> read_small_file(const std::filesystem::path& file) {
  const std::ifstream in(file, std::ios::binary);
  if (!in)
    return std::nullopt;
  std::ostringstream bytes;
  bytes << in.rdbuf();
  return bytes.str();
}

std::string as_file_name(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; }, '_');
  return text;
}

} // namespace troupe
