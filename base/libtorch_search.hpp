#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace troupe {

/// The libtorch that an installation was built against.
struct libtorch_record {
  std::string version;
  std::filesystem::path root;
};

/// The folder of the libtorch that this process has loaded; empty if it has none.
std::filesystem::path loaded_libtorch();

/// The folder that has `lib/libtorch_cpu.so` of the recorded version: `TORCH_ROOT` if that is set,
/// else the first among the one that this process has loaded, that of the Python on `PATH`, and the
/// recorded one. Throws `input_error`, with what it found and what to install.
std::filesystem::path find_libtorch(const libtorch_record& built);

/// Where the libraries of that libtorch are, with those of NVIDIA's wheels beside it.
std::vector<std::filesystem::path> library_folders(const std::filesystem::path& root);

} // namespace troupe
