#include "base/libtorch_search.hpp"

#include "base/errors.hpp"
#include "base/run_program.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <dlfcn.h>
#include <fstream>
#include <link.h>

namespace troupe {
namespace fs = std::filesystem;
namespace {

constexpr std::chrono::seconds python_patience{20};

/// Empty if `root` is no libtorch.
std::string libtorch_version(const fs::path& root) {
  std::error_code ignored;
  if (root.empty() || !fs::exists(root / "lib/libtorch_cpu.so", ignored))
    return "";
  std::vector<std::string> numbers;
  for (const char* header :
       {"include/torch/headeronly/version.h", "include/torch/csrc/api/include/torch/version.h"}) {
    std::ifstream text(root / header);
    for (std::string line; numbers.size() < 3 && std::getline(text, line);)
      if (line.starts_with("#define TORCH_VERSION_"))
        numbers.push_back(line.substr(line.rfind(' ') + 1));
  }
  return numbers.size() == 3 ? fmt::format("{}", fmt::join(numbers, "."))
                             : "of an unknown version (its include folder is missing)";
}

fs::path libtorch_of_python() {
  // Importing torch takes seconds. A folder called torch in the working directory is not meant.
  constexpr const char* script = R"(import importlib.util, os, sys
sys.path = [folder for folder in sys.path if folder]
root = importlib.util.find_spec("torch").submodule_search_locations[0]
sys.stdout.buffer.write(b"\n" + os.fsencode(root)))";
  // The command that pip installs names its own.
  const char* own = std::getenv("TROUPE_PYTHON");
  for (const char* python : {own != nullptr ? own : "python3", "python"}) {
    const auto result = run_to_end({python, "-c", script}, "", python_patience);
    if (result.status != 127) // There is a program of that name.
      return result.status == 0 ? result.out.substr(result.out.rfind('\n') + 1) : "";
  }
  return {};
}

} // namespace

fs::path loaded_libtorch() {
  void* library = ::dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr)
    return {};
  link_map* object = nullptr;
  const bool known = ::dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&object)) == 0;
  ::dlclose(library);
  return known ? fs::absolute(object->l_name).parent_path().parent_path() : fs::path();
}

fs::path find_libtorch(const libtorch_record& built) {
  const auto describe = [](const fs::path& root, const std::string& version) {
    return fmt::format("{} is libtorch {}", printable(root.string()), printable(version));
  };
  if (const char* named = std::getenv("TORCH_ROOT"); named != nullptr && *named != '\0') {
    const auto version = libtorch_version(named);
    if (version == built.version)
      return fs::absolute(named);
    throw input_error(fmt::format(
        "troupe was built for libtorch {0}, but TORCH_ROOT {1}; point it at libtorch {0}, or unset "
        "it and run `pip install torch=={0}`",
        built.version,
        version.empty() ? "(" + printable(named) + ") has no lib/libtorch_cpu.so"
                        : "names another: " + describe(named, version)));
  }
  std::string others;
  const auto suits = [&](const fs::path& root) {
    const auto version = libtorch_version(root);
    if (!version.empty() && version != built.version)
      others += (others.empty() ? "" : ", and ") + describe(root, version);
    return version == built.version;
  };
  for (const auto search : {loaded_libtorch, libtorch_of_python})
    if (const auto root = search(); suits(root))
      return fs::absolute(root);
  if (suits(built.root))
    return built.root;
  throw input_error(fmt::format("troupe was built for libtorch {0}, but {1}; run `pip install "
                                "torch=={0}`, or name a libtorch {0} in TORCH_ROOT",
                                built.version, others.empty() ? "found no libtorch" : others));
}

std::vector<fs::path> library_folders(const fs::path& root) {
  std::vector<fs::path> folders;
  std::error_code absent;
  for (const auto& wheel : fs::directory_iterator(root / "../nvidia", absent))
    if (fs::is_directory(wheel.path() / "lib", absent))
      folders.push_back(wheel.path() / "lib");
  std::ranges::sort(folders);
  folders.insert(folders.begin(), root / "lib");
  return folders;
}

} // namespace troupe
