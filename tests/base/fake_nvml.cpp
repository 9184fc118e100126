// A test double of NVML with three GPUs, or with FAKE_NVML_GPUS up to six. FAKE_NVML_INIT is the
// error with which it fails to start.

#include <cstdio>
#include <cstdlib>

namespace {
const char* const uuids[] = {"GPU-aa11", "GPU-bb22", "GPU-bb33",
                             "GPU-cc44", "GPU-dd55", "GPU-ee66"};
} // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {

int nvmlInit_v2() {
  const char* error = std::getenv("FAKE_NVML_INIT");
  return error != nullptr ? static_cast<int>(std::strtol(error, nullptr, 10)) : 0;
}

int nvmlShutdown() {
  return 0;
}

const char* nvmlErrorString(int /*error*/) {
  return "version mismatch";
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  const char* given = std::getenv("FAKE_NVML_GPUS");
  *count = given != nullptr ? static_cast<unsigned>(std::strtol(given, nullptr, 10)) : 3;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  *device = const_cast<char*>(uuids[index]);
  return 0;
}

int nvmlDeviceGetUUID(void* device, char* uuid, unsigned room) {
  std::snprintf(uuid, room, "%s", static_cast<const char*>(device));
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
