#pragma once

#include <filesystem>
#include <string>

namespace troupe {

/// `TROUPE_HOME`, by default `~/.troupe`, as an absolute path.
std::filesystem::path troupe_home();

/// The secret that admits a process to a cluster.
struct cluster_key {
  std::string bytes;
};

/// Reads `cluster.key` in `home`, making it on first use. Throws `input_error`.
cluster_key load_cluster_key(const std::filesystem::path& home);

/// 256 random bits, as hexadecimal digits.
std::string random_secret();

} // namespace troupe
