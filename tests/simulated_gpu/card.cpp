#include "tests/simulated_gpu/card.hpp"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace troupe::testing::gpu {
namespace {

/// No host address has this bit, and no processor ignores it.
constexpr uintptr_t device_bit = uintptr_t{1} << 54U;

struct card_state {
  std::string name;
  std::atomic<status> health = status::ok;
  std::atomic<size_t> used = 0;
};

std::deque<card_state>& all_cards() {
  // Nothing here is destroyed, since streams run on while the process exits.
  static auto* const cards = [] {
    auto* found = new std::deque<card_state>;
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    std::istringstream names(visible != nullptr ? visible : "0");
    for (std::string name; std::getline(names, name, ',');)
      found->emplace_back().name = name;
    return found;
  }();
  return *cards;
}

card_state& state_of(int card) {
  if (card < 0 || card >= card_count())
    throw error(status::no_such_device);
  return all_cards()[static_cast<size_t>(card)];
}

size_t capacity() {
  const char* bytes = std::getenv("SIMULATED_GPU_BYTES");
  return bytes != nullptr ? std::stoull(bytes) : size_t{4} << 30U;
}

void* flip_address(const void* address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) ^ device_bit);
}

thread_local int selected_card = 0;

} // namespace

const char* describe(status code) {
  switch (code) {
  case status::ok:
    return "no error";
  case status::out_of_memory:
    return "out of memory";
  case status::no_such_device:
    return "invalid device ordinal";
  case status::ecc:
    return "uncorrectable ECC error encountered";
  case status::not_ready:
    return "device not ready";
  case status::illegal_address:
    return "an illegal memory access was encountered";
  case status::assertion:
    return "device-side assert triggered";
  case status::while_recording:
    return "operation not permitted when stream is capturing";
  }
  return "unknown error";
}

int card_count() {
  return static_cast<int>(all_cards().size());
}

const std::string& card_name(int card) {
  return state_of(card).name;
}

int current_card() {
  return selected_card;
}

void select_card(int card) {
  state_of(card);
  selected_card = card;
}

bool fault_fires(const std::string& name) {
  const char* folder = std::getenv("TEST_FAULTS");
  if (folder == nullptr || !std::filesystem::exists(std::filesystem::path(folder) / name))
    return false;
  return std::ofstream(std::filesystem::path(folder) / (name + ".fired")).good();
}

void spoil(int card, status code) {
  auto sound = status::ok;
  state_of(card).health.compare_exchange_strong(sound, code);
}

void look_for_faults(int card) {
  if (fault_fires("ecc-" + card_name(card)))
    spoil(card, status::ecc);
}

status card_status(int card) {
  return state_of(card).health;
}

void require_sound(int card) {
  if (const auto health = card_status(card); health != status::ok)
    throw error(health);
}

size_t free_bytes(int card) {
  return capacity() - std::min(capacity(), state_of(card).used.load());
}

void* allocate(int card, size_t bytes) {
  require_sound(card);
  if (bytes > free_bytes(card))
    throw error(status::out_of_memory);
  state_of(card).used += bytes;
  return flip_address(std::memset(::operator new(bytes, std::align_val_t{512}), 0xff, bytes));
}

void deallocate(int card, void* address, size_t bytes) {
  state_of(card).used -= bytes;
  ::operator delete(host_address(address), std::align_val_t{512});
}

bool is_device_address(const void* address) {
  return (reinterpret_cast<uintptr_t>(address) & device_bit) != 0;
}

std::byte* host_address(const void* address) {
  return static_cast<std::byte*>(is_device_address(address) ? flip_address(address) : nullptr);
}

} // namespace troupe::testing::gpu
