#include "base/installation.hpp"

#include "base/errors.hpp"
#include "base/libtorch_search.hpp"
#include "base/run_program.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

#include <cstring>
#include <dlfcn.h>
#include <fstream>
#include <link.h>
#include <unistd.h>

namespace troupe {
namespace fs = std::filesystem;
namespace {

fs::path file_of_this_code() {
  static const char marker = 0;
  Dl_info symbol{};
  link_map* object = nullptr;
  ::dladdr1(&marker, &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  // The loader has no name for the program itself.
  return object == nullptr || *object->l_name == '\0' ? own_program()
                                                      : fs::weakly_canonical(object->l_name);
}

/// A build folder has none, since its programs know where their libraries are.
std::optional<libtorch_record> read_libtorch_record() {
  const auto path = installation_root() / "lib/troupe/libtorch.txt";
  std::ifstream file(path);
  if (!file)
    return std::nullopt;
  std::string format;
  std::string version;
  std::string root;
  if (!std::getline(file, format) || format != "format 1" || !std::getline(file, version) ||
      !std::getline(file, root))
    throw input_error(printable(path.string()) + " is damaged; install troupe again");
  return libtorch_record{version, root};
}

/// Only a success is kept, so that installing torch mends an agent that is already running.
fs::path chosen_libtorch(const libtorch_record& built) {
  static std::mutex mutex;
  static fs::path found;
  const std::lock_guard lock(mutex);
  if (found.empty())
    found = find_libtorch(built);
  return found;
}

/// A program of the user's may still find the libtorch that it was linked with.
bool finds_libtorch_itself(const fs::path& program) {
  try {
    const auto listed = run_to_end({"ldd", "--", program}, "", std::chrono::seconds(20)).out;
    const auto line = listed.find("libtorch_cpu.so => ");
    return line == std::string::npos || line != listed.find("libtorch_cpu.so => not found");
  } catch (const std::system_error&) {
    return true; // Without ldd, it is left to the loader to complain.
  }
}

void check_runnable(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored))
    errno = EISDIR;
  else if (::access(path.c_str(), X_OK) == 0)
    return;
  throw input_error(
      fmt::format("cannot run the worker program {}: {}", path.string(), std::strerror(errno)));
}

std::string search_path(const std::vector<fs::path>& folders) {
  std::vector<std::string> parts;
  for (const auto& folder : folders) {
    if (folder.string().find_first_of(":;") != std::string::npos)
      throw input_error(fmt::format("the system's loader cannot search {}, since that path has a "
                                    "colon or a semicolon; move it",
                                    printable(folder.string())));
    parts.push_back(folder);
  }
  if (const char* given = std::getenv("LD_LIBRARY_PATH"); given != nullptr && *given != '\0')
    parts.emplace_back(given);
  return fmt::format("{}", fmt::join(parts, ":"));
}

} // namespace

fs::path own_program() {
  // Kept, since the link gets another text once the file is replaced.
  static const auto program = fs::read_symlink("/proc/self/exe");
  return program;
}

const fs::path& own_library() {
  static const auto file = file_of_this_code();
  return file;
}

const fs::path& installation_root() {
  static const auto root = own_library().parent_path().parent_path();
  return root;
}

fs::path cuda_module_file() {
  const char* named = std::getenv(cuda_module_variable);
  return named != nullptr && *named != '\0' ? fs::absolute(named)
                                            : installation_root() / "lib/libtroupe_cuda.so";
}

process_spec worker_program_process(const std::string& program) {
  const auto path = program.empty() ? installation_root() / "bin/troupe-worker" : fs::path(program);
  check_runnable(path);
  process_spec spec{.command = {path}};
  const auto built = read_libtorch_record();
  if (!built)
    return spec;
  std::vector<fs::path> folders;
  try {
    folders = library_folders(chosen_libtorch(*built));
  } catch (const input_error&) {
    const char* named = std::getenv("TORCH_ROOT");
    if (program.empty() || (named != nullptr && *named != '\0') || !finds_libtorch_itself(path))
      throw;
  }
  // For libtroupe.so, wherever it was when the program was linked.
  if (!program.empty())
    folders.push_back(installation_root() / "lib");
  spec.environment["LD_LIBRARY_PATH"] = search_path(folders);
  return spec;
}

} // namespace troupe
