#include "net/comm/cuda_loader.hpp"

#include "base/errors.hpp"
#include "base/libtorch_search.hpp"
#include "net/comm/cuda_module.hpp"
#include "net/comm/transport.hpp"

#include <dlfcn.h>
#include <mutex>
#include <string_view>

namespace troupe {
namespace {

std::atomic<const cuda_module*> loaded_module = nullptr;

/// The module's `gpu_type`, from the moment that it is open. Until then, libtorch's number for
/// CUDA.
std::atomic<c10::DeviceType> loaded_type = c10::DeviceType{1};

const cuda_module& the_module() {
  const auto* module = loaded_module.load();
  invariant(module != nullptr, "load_cuda comes before any use of a GPU");
  return *module;
}

[[noreturn]] void refuse_gpus(const std::string& why) {
  throw input_error("cannot use a GPU: " + why + ", or train on CPUs with job.device=cpu");
}

/// Loads libraries from libtorch's own folders, as `import torch` does. Otherwise another NCCL or
/// runtime on `LD_LIBRARY_PATH` would come first, and NVRTC would not find its built-ins at all.
void preload_libraries_of_libtorch() {
  std::error_code absent;
  for (const auto& folder : library_folders(loaded_libtorch()))
    for (const auto& file : std::filesystem::directory_iterator(folder, absent))
      for (const auto* stem : {"libcudart.so.", "libnccl.so.", "libnvrtc-builtins.so."})
        if (const auto name = file.path().filename().string();
            name.starts_with(stem) && ::dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD) == nullptr)
          ::dlopen(file.path().c_str(), RTLD_LAZY | RTLD_LOCAL);
}

const cuda_module* open_module(const std::filesystem::path& file) {
  if (!std::filesystem::exists(file)) {
    const std::string_view left_out = TROUPE_CUDA_LEFT_OUT;
    refuse_gpus(left_out.empty() ? file.string() + " is missing; build the target troupe_cuda"
                                 : "troupe was built without its CUDA module, because " +
                                       std::string(left_out) + " and build again");
  }
  preload_libraries_of_libtorch();
  // It is never unloaded: libtorch's CUDA half registers itself for good.
  void* library = ::dlopen(std::filesystem::absolute(file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    refuse_gpus("the CUDA module does not load (" + std::string(::dlerror()) +
                "); install the CUDA libraries that libtorch depends on and build again");
  void* entry = ::dlsym(library, "troupe_cuda_module_4");
  if (entry == nullptr)
    refuse_gpus(file.string() + " is not the CUDA module of this version of troupe; build again");
  const auto* module = reinterpret_cast<decltype(&troupe_cuda_module_4)>(entry)();
  loaded_type = module->gpu_type;
  return module;
}

} // namespace

void preload_cuda(const std::filesystem::path& module) noexcept {
  try {
    open_module(module);
  } catch (const std::exception&) {
    return;
  }
}

void load_cuda(const std::filesystem::path& module) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (loaded_module.load() != nullptr)
    return;
  const auto* opened = open_module(module);
  try {
    opened->prepare();
  } catch (const input_error& error) {
    refuse_gpus(error.what());
  }
  loaded_module = opened;
}

c10::DeviceType gpu_type() {
  return loaded_type;
}

void* current_stream(int device) {
  return the_module().current_stream(device);
}

void drain_device(int device) {
  the_module().drain_device(device);
}

std::optional<gpu_fault> find_gpu_fault(int device) {
  const auto* module = loaded_module.load();
  return module == nullptr ? std::nullopt : module->find_fault(device);
}

std::unique_ptr<device_graph> make_cuda_graph() {
  return the_module().make_graph();
}

std::shared_ptr<communicator> make_nccl_communicator(const communicator_options& options) {
  return the_module().make_communicator(options);
}

} // namespace troupe
