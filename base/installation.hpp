#pragma once

#include "base/process_keeper.hpp"

#include <filesystem>
#include <string>

// Where troupe's files are. An installation and a build folder both have bin/ and lib/.

namespace troupe {

/// The file of the running program.
std::filesystem::path own_program();

/// The file that holds troupe's code: libtroupe.so, or a program that has it linked in.
const std::filesystem::path& own_library();

/// The folder above that file's.
const std::filesystem::path& installation_root();

/// Names a file to load in place of the installation's CUDA module.
inline constexpr const char* cuda_module_variable = "TROUPE_CUDA_MODULE";

/// It may be missing.
std::filesystem::path cuda_module_file();

/// How to start a worker program so that it finds its libraries; empty `program` means the built-in
/// one. Throws `input_error` if it cannot be run, or if it would lack its libtorch.
process_spec worker_program_process(const std::string& program);

} // namespace troupe
