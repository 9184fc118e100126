// Preloaded into troupe's processes, this makes their writes slow, hang or fail on a test's order,
// and lets a test replace the kernel's tables of memory.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <thread>

namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// Whether `fault` stands and `file` has `part` in its path. If so, it leaves the proof.
bool strikes(const std::string& fault, int file, std::string_view part) {
  const char* folder = std::getenv("TEST_FAULTS");
  std::error_code ignored;
  if (folder == nullptr || !fs::exists(fs::path(folder) / fault, ignored))
    return false;
  const auto path = fs::read_symlink("/proc/self/fd/" + std::to_string(file), ignored).string();
  if (path.find(part) == std::string::npos)
    return false;
  ::close(::creat((fs::path(folder) / (fault + ".fired")).c_str(), S_IRUSR | S_IWUSR));
  return true;
}

} // namespace

extern "C" FILE* open_stream(const char* path, const char* mode) asm("fopen64");

FILE* open_stream(const char* path, const char* mode) {
  static const auto real = reinterpret_cast<decltype(&::fopen64)>(::dlsym(RTLD_NEXT, "fopen64"));
  const char* folder = std::getenv("TEST_FAULTS");
  const std::string_view name = path;
  if (folder != nullptr && (name == "/proc/meminfo" || name == "/proc/vmstat"))
    if (auto* replaced = real((fs::path(folder) / fs::path(name).filename()).c_str(), mode))
      return replaced;
  return real(path, mode);
}

extern "C" ssize_t faulty_write(int file, const void* bytes, size_t count) asm("write");

ssize_t faulty_write(int file, const void* bytes, size_t count) {
  if (strikes("full-disk", file, "/.upload-") || strikes("full-state", file, "/state/jobs/")) {
    errno = ENOSPC;
    return -1;
  }
  if (strikes("slow-disk", file, "/.upload-"))
    std::this_thread::sleep_for(700ms);
  while (strikes("hung-disk", file, "/hung/"))
    std::this_thread::sleep_for(20ms);
  static const auto real = reinterpret_cast<decltype(&::write)>(::dlsym(RTLD_NEXT, "write"));
  return real(file, bytes, count);
}
