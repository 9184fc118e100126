#include "base/home.hpp"

#include "base/errors.hpp"
#include "base/small_files.hpp"
#include "base/unique_fd.hpp"

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr size_t max_key_bytes = 4096;

cluster_key read_key(const fs::path& file) {
  const auto name = file.string();
  const unique_fd in(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts{};
  if (!in || ::fstat(in.get(), &facts) != 0)
    throw_errno("cannot read " + name);
  const std::string mend = "; copy the cluster's key there, or remove it to have a new one made";
  if (!S_ISREG(facts.st_mode) || facts.st_size > static_cast<off_t>(max_key_bytes))
    throw input_error(name + " is not a key, which is a file of 4096 bytes at most" + mend);
  if ((facts.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    throw input_error(name + " is open to other users, who could run programs as you with it; " +
                      "mend that with chmod 600");

  std::string bytes(max_key_bytes, '\0');
  const auto count = ::read(in.get(), bytes.data(), bytes.size());
  if (count < 0)
    throw_errno("cannot read " + name);
  bytes.resize(static_cast<size_t>(count));
  // Editors and copying by hand add these.
  if (bytes.starts_with("\xEF\xBB\xBF"))
    bytes.erase(0, 3);
  bytes.erase(bytes.find_last_not_of(" \t\r\n") + 1);
  if (bytes.empty())
    throw input_error(name + " is empty" + mend);
  return {std::move(bytes)};
}

} // namespace

std::string random_secret() {
  std::array<unsigned char, 32> random{};
  if (::getentropy(random.data(), random.size()) != 0)
    throw_errno("cannot get random bytes");
  std::string text;
  for (const auto byte : random)
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return text;
}

fs::path troupe_home() {
  if (const char* named = std::getenv("TROUPE_HOME"); named != nullptr && *named != '\0')
    return fs::absolute(named);
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0')
    return fs::absolute(home) / ".troupe";
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  ::getpwuid_r(::getuid(), &entry, strings.data(), strings.size(), &found);
  if (found == nullptr)
    throw input_error("this user has no home folder; set TROUPE_HOME to a folder for the key");
  return fs::absolute(entry.pw_dir) / ".troupe";
}

cluster_key load_cluster_key(const fs::path& home) {
  const auto file = home / "cluster.key";
  try {
    if (!fs::exists(file))
      publish_file(file, random_secret() + "\n", /*replace=*/false);
    return read_key(file);
  } catch (const std::system_error& error) {
    throw input_error("cannot use the cluster key " + file.string() + ": " +
                      error.code().message() + "; set TROUPE_HOME to a folder of your own");
  }
}

} // namespace troupe
