#include "base/home.hpp"

#include "base/errors.hpp"
#include "base/small_files.hpp"
#include "base/unique_fd.hpp"

#include <fmt/format.h>

#include <algorithm>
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
constexpr const char* key_name = "cluster.key";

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

bool is_private(const fs::path& path) {
  struct stat facts{};
  return ::stat(path.c_str(), &facts) == 0 && (facts.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

/// Some file systems give all files one mode, whatever is asked for.
bool exposes_files(const fs::path& folder) {
  std::string probe = folder / "probe.XXXXXX";
  if (!unique_fd(::mkostemp(probe.data(), O_CLOEXEC)))
    return false;
  const bool exposed = !is_private(probe);
  ::unlink(probe.c_str());
  return exposed;
}

/// They need not exist. /tmp is there for a terminal that has another TMPDIR.
std::vector<fs::path> stand_ins_for(const fs::path& home) {
  uint32_t hash = 0;
  for (const unsigned char letter : (home / "").lexically_normal().string())
    hash = hash * 65599 + letter;
  const auto name = fmt::format("troupe-home-{}-{:08x}", ::geteuid(), hash);
  std::vector<fs::path> all;
  for (const char* parent : std::array<const char*, 3>{std::getenv("TMPDIR"), "/tmp", "/dev/shm"})
    if (parent != nullptr && *parent == '/' &&
        std::ranges::count(all, fs::path(parent) / name) == 0)
      all.push_back(fs::path(parent) / name);
  return all;
}

/// Anybody can make a folder, or a link, of a stand-in's name.
bool is_own_folder(const fs::path& folder) {
  struct stat facts{};
  return ::lstat(folder.c_str(), &facts) == 0 && S_ISDIR(facts.st_mode) &&
         facts.st_uid == ::geteuid() && is_private(folder);
}

void store_key(const fs::path& folder, const std::string& secret) {
  make_private_folder(folder);
  if (exposes_files(folder))
    throw std::system_error(std::make_error_code(std::errc::operation_not_supported));
  publish_file(folder / key_name, secret + "\n", /*replace=*/false);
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
  return fs::absolute(found != nullptr ? entry.pw_dir : "/") / ".troupe";
}

std::vector<fs::path> home_and_stand_ins(const fs::path& home) {
  std::vector all{home};
  std::ranges::copy_if(stand_ins_for(home), std::back_inserter(all), is_own_folder);
  return all;
}

void write_in_home(const fs::path& home, const std::function<void(const fs::path&)>& write) {
  try {
    write(home);
  } catch (const std::system_error&) {
    for (const auto& folder : stand_ins_for(home)) {
      try {
        ::mkdir(folder.c_str(), S_IRWXU);
        if (is_own_folder(folder))
          return write(folder);
      } catch (const std::system_error&) {
        continue;
      }
    }
    throw;
  }
}

std::optional<fs::path> find_cluster_key(const fs::path& home) {
  std::error_code unreadable;
  for (const auto& folder : home_and_stand_ins(home))
    if (auto file = folder / key_name;
        exists(file, unreadable) && (is_private(file) || !exposes_files(folder)))
      return file;
  return std::nullopt;
}

cluster_key load_cluster_key(const fs::path& home) {
  const auto file = home / key_name;
  try {
    const auto found = find_cluster_key(home);
    if (found == file)
      return read_key(file);
    // A stand-in's key may be in use, so that is the one that moves into a home that has room
    // again.
    const auto secret = found ? read_key(*found).bytes : random_secret();
    write_in_home(home, [&](const fs::path& folder) {
      if (found != folder / key_name)
        store_key(folder, secret);
    });
    return read_key(find_cluster_key(home).value_or(file));
  } catch (const std::system_error& error) {
    throw input_error("cannot use the cluster key " + file.string() + ": " +
                      error.code().message() + "; set TROUPE_HOME to a folder of your own");
  }
}

} // namespace troupe
