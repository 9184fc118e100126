#include "net/store/folder_store.hpp"

#include "base/staged_file.hpp"
#include "net/store/object_key.hpp"

#include <fmt/format.h>

#include <fcntl.h>
#include <random>
#include <sys/stat.h>
#include <unistd.h>

namespace troupe {
namespace fs = std::filesystem;
namespace {

/// How much is read or written between two looks at the stop token.
constexpr size_t slice_bytes = 2 << 20;

/// How long a `put` starts again because a `remove` took its folder or its temporary file.
constexpr std::chrono::seconds put_retry_time{30};

void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested())
    throw interrupted();
}

/// NFS says `ESTALE` of what another host has removed.
bool is_gone(int error) {
  return error == ENOENT || error == ESTALE;
}

/// Whether the error only says that no object has such a name.
bool is_no_object(int error) {
  return is_gone(error) || error == ENOTDIR || error == EISDIR;
}

[[noreturn]] void fail_on_file(const char* verb, const fs::path& file, int error) {
  const auto message = fmt::format("cannot {} {}: {}", verb, printable(file.string()),
                                   std::generic_category().message(error));
  for (const int lasting : {EACCES, EPERM, EROFS, ENOENT, ENOTDIR, EISDIR, ENAMETOOLONG, ELOOP})
    if (error == lasting)
      throw input_error(message);
  throw std::runtime_error(message);
}

/// Writers on several hosts may have the same process id.
fs::path temporary_for(const fs::path& file) {
  std::random_device random;
  return fmt::format("{}.{:08x}{:08x}.partial", file.string(), random(), random());
}

void make_folder(const fs::path& folder) {
  if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST)
    throw_errno(folder);
}

void make_root(const fs::path& folder) {
  if (::access(folder.c_str(), F_OK) == 0)
    return;
  make_root(folder.parent_path());
  make_folder(folder);
  sync_folder(folder.parent_path());
}

class folder_store : public object_store {
public:
  explicit folder_store(fs::path root) : root_(std::move(root)) {}

  void put(const std::string& key, std::string_view bytes, const std::stop_token& stop) override {
    check_object_key(key);
    const auto deadline = std::chrono::steady_clock::now() + put_retry_time;
    while (true) {
      try {
        return write(key, bytes, stop);
      } catch (const std::system_error& error) {
        // No `remove` takes the root.
        if (!is_gone(error.code().value()) || ::access(root_.c_str(), F_OK) != 0 ||
            std::chrono::steady_clock::now() >= deadline)
          fail_on_file("write", root_ / key, error.code().value());
      }
    }
  }

  std::optional<std::string> get(const std::string& key, const std::stop_token& stop) override {
    check_object_key(key);
    throw_if_stopped(stop);
    const auto name = root_ / key;
    const unique_fd file(::open(name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    struct stat facts{};
    if (!file || ::fstat(file.get(), &facts) != 0) {
      if (is_no_object(errno))
        return std::nullopt;
      fail_on_file("read", name, errno);
    }
    if (!S_ISREG(facts.st_mode))
      return std::nullopt;
    std::string bytes(static_cast<size_t>(facts.st_size), '\0');
    for (size_t done = 0; done < bytes.size();) {
      throw_if_stopped(stop);
      const auto got = ::read(file.get(), &bytes[done], std::min(slice_bytes, bytes.size() - done));
      if (got > 0)
        done += static_cast<size_t>(got);
      else if (got == 0 || errno != EINTR)
        fail_on_file("read", name, got == 0 ? EIO : errno);
    }
    return bytes;
  }

  std::vector<std::string> list(const std::string& prefix, const std::stop_token& stop) override {
    check_key_prefix(prefix);
    std::vector<std::string> keys;
    collect(prefix.substr(0, prefix.rfind('/') + 1), prefix, keys, stop);
    std::ranges::sort(keys);
    return keys;
  }

  void remove(const std::vector<std::string>& keys, const std::stop_token& stop) override {
    std::ranges::for_each(keys, check_object_key);
    for (const auto& key : keys) {
      throw_if_stopped(stop);
      if (::unlink((root_ / key).c_str()) != 0 && !is_no_object(errno))
        fail_on_file("remove", root_ / key, errno);
      auto folder = fs::path(key).parent_path();
      while (!folder.empty() && (::rmdir((root_ / folder).c_str()) == 0 || is_gone(errno)))
        folder = folder.parent_path();
    }
  }

private:
  void write(const fs::path& key, std::string_view bytes, const std::stop_token& stop) const {
    throw_if_stopped(stop);
    const auto name = root_ / key;
    make_root(root_);
    auto made = root_;
    for (const auto& part : key.parent_path())
      make_folder(made /= part);
    staged_file file(temporary_for(name));
    for (size_t done = 0; done < bytes.size(); done += slice_bytes) {
      file.append(bytes.substr(done, slice_bytes));
      // The disk then works while the next slice is copied.
      ::sync_file_range(file.fd(), static_cast<off_t>(done), slice_bytes, SYNC_FILE_RANGE_WRITE);
      throw_if_stopped(stop);
    }
    file.commit(name);
    // Only now, since an empty folder may be removed while it is synced.
    for (auto folder = key.parent_path(); !folder.empty(); folder = folder.parent_path())
      sync_folder(root_ / folder.parent_path());
  }

  /// `folder` is empty or ends in a slash.
  void collect(const std::string& folder, const std::string& prefix, std::vector<std::string>& keys,
               const std::stop_token& stop) const {
    throw_if_stopped(stop);
    std::error_code error;
    for (fs::directory_iterator at(root_ / folder, error), end; !error && at != end;
         at.increment(error)) {
      auto key = folder + at->path().filename().string();
      std::error_code vanished;
      if (!key.starts_with(prefix) || !is_object_key(key))
        continue;
      if (at->is_regular_file(vanished))
        keys.push_back(std::move(key));
      else if (at->is_directory(vanished) && !at->is_symlink(vanished))
        collect(key + "/", prefix, keys, stop);
    }
    if (error && !is_no_object(error.value()))
      fail_on_file("list", root_ / folder, error.value());
  }

  fs::path root_;
};

} // namespace

std::shared_ptr<object_store> open_folder_store(const fs::path& root) {
  return std::make_shared<folder_store>(root);
}

} // namespace troupe
