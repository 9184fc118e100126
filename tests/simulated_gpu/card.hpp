#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

/// A GPU for tests, made of threads and host memory. These files use neither CUDA nor libtorch.
///
/// A process has one card for each entry of CUDA_VISIBLE_DEVICES, or else one. A test orders a
/// fault by a file in the folder that TEST_FAULTS names, and the same name with ".fired" proves it.
namespace troupe::testing::gpu {

/// The numbers are CUDA's.
enum class status {
  ok = 0,
  out_of_memory = 2,
  no_such_device = 101,
  ecc = 214,
  not_ready = 600,
  illegal_address = 700,
  assertion = 710,
  while_recording = 900,
};

const char* describe(status code);

class error : public std::runtime_error {
public:
  explicit error(status code)
      : std::runtime_error(std::string("CUDA error: ") + describe(code)), code(code) {}

  status code;
};

int card_count();
const std::string& card_name(int card);

/// The calling thread's current card.
int current_card();
void select_card(int card);

/// Whether a test has ordered this fault. If so, it leaves the proof.
bool fault_fires(const std::string& name);

/// From now on all that this process does on the card fails. The first error sticks.
void spoil(int card, status code);

/// Spoils the card if the fault "ecc-NAME" stands.
void look_for_faults(int card);

status card_status(int card);

/// Throws the error that has spoilt the card, if one has.
void require_sound(int card);

/// Memory that is filled with NaNs. Its address crashes the host that reads it. The process can
/// have SIMULATED_GPU_BYTES on each card, by default 4 GiB.
void* allocate(int card, size_t bytes);
void deallocate(int card, void* address, size_t bytes);
size_t free_bytes(int card);

bool is_device_address(const void* address);

/// Where a kernel finds the bytes.
std::byte* host_address(const void* address);

} // namespace troupe::testing::gpu
