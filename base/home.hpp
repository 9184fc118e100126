#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// `TROUPE_HOME`, by default `~/.troupe`, as an absolute path.
std::filesystem::path troupe_home();

/// `home`, and then the folders on this host that stand in for it while it is full, read-only or
/// on a file system that lacks something. Those are this user's alone.
std::vector<std::filesystem::path> home_and_stand_ins(const std::filesystem::path& home);

/// Has `write` try those folders in turn, until it throws no `std::system_error`. Throws the first
/// error if none will do.
void write_in_home(const std::filesystem::path& home,
                   const std::function<void(const std::filesystem::path&)>& write);

/// The secret that admits a process to a cluster.
struct cluster_key {
  std::string bytes;
};

/// `cluster.key` in `home` or a stand-in, if there is one.
std::optional<std::filesystem::path> find_cluster_key(const std::filesystem::path& home);

/// Reads that file, making it on first use. Throws `input_error`.
cluster_key load_cluster_key(const std::filesystem::path& home);

/// 256 random bits, as hexadecimal digits.
std::string random_secret();

} // namespace troupe
