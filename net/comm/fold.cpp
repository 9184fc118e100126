#include "net/comm/fold.hpp"

#include "net/comm/fixed_point.hpp"

#include <array>
#include <cstdint>
#include <type_traits>

// The loader picks the clone that the processor can run. Arm always has its vector unit.
// TSan is not ready yet when the loader picks.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define TROUPE_VECTOR_CLONES [[gnu::target_clones("avx2", "default")]]
#else
#define TROUPE_VECTOR_CLONES
#endif

namespace troupe {
namespace {

/// The upper half of a float.
struct bfloat16 {
  bfloat16() = default;
  /// Rounds to the nearest, and to even in a tie.
  [[gnu::always_inline]] explicit bfloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = __builtin_isnan(value) ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  [[gnu::always_inline]] explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }

  uint16_t bits;
};

// All of this is inlined by force, so that each clone compiles it for its own instructions.

template <reduction How, class Wide, class Stored>
[[gnu::always_inline]] inline Wide widen(Stored value) {
  if constexpr (How == reduction::fixed_point_sum)
    return fixed_point::from_real(value);
  else
    return static_cast<Wide>(value);
}

template <reduction How, class Stored, class Wide>
[[gnu::always_inline]] inline Stored narrow(Wide total) {
  if constexpr (How == reduction::fixed_point_sum)
    return static_cast<Stored>(fixed_point::to_real(total));
  else
    return static_cast<Stored>(total);
}

template <reduction How, class Wide>
[[gnu::always_inline]] inline Wide combine(Wide a, Wide b) {
  if constexpr (How == reduction::max || How == reduction::min) {
    const bool first = How == reduction::max ? a > b : a < b;
    if constexpr (std::is_floating_point_v<Wide>)
      return first || __builtin_isnan(a) ? a : b;
    else
      return first ? a : b;
  } else if constexpr (std::is_integral_v<Wide>) {
    using wrapping = std::make_unsigned_t<Wide>;
    return static_cast<Wide>(static_cast<wrapping>(a) + static_cast<wrapping>(b));
  } else {
    return a + b;
  }
}

template <reduction How, class Stored, class Wide, size_t Count>
[[gnu::always_inline]] inline void fold_tile(const fold_task& task, size_t offset) {
  std::array<Wide, Count> total;
  const auto* first = reinterpret_cast<const Stored*>(task.inputs[0] + offset);
  for (size_t i = 0; i < Count; ++i)
    total[i] = widen<How, Wide>(first[i]);
  for (const auto* input : task.inputs.subspan(1)) {
    const auto* next = reinterpret_cast<const Stored*>(input + offset);
    for (size_t i = 0; i < Count; ++i)
      total[i] = combine<How>(total[i], widen<How, Wide>(next[i]));
  }
  std::array<Stored, Count> result;
  for (size_t i = 0; i < Count; ++i)
    result[i] = narrow<How, Stored>(total[i]);
  for (auto* target : task.outputs) {
    auto* stored = reinterpret_cast<Stored*>(target + offset);
    for (size_t i = 0; i < Count; ++i)
      stored[i] = result[i];
  }
}

template <reduction How, class Stored, class Wide>
[[gnu::always_inline]] inline void fold_tiles(const fold_task& task) {
  // A tile's totals stay in registers while every input is added to them. GCC unrolls a loop of 16
  // whole, and then leaves the fixed-point arithmetic without vectors.
  constexpr size_t count = 256 / sizeof(Wide);
  constexpr size_t tile_bytes = count * sizeof(Stored);
  size_t offset = 0;
  for (; offset + tile_bytes <= task.bytes; offset += tile_bytes)
    fold_tile<How, Stored, Wide, count>(task, offset);
  for (; offset < task.bytes; offset += sizeof(Stored))
    fold_tile<How, Stored, Wide, 1>(task, offset);
}

template <class Stored, class Wide = Stored>
[[gnu::always_inline]] inline void fold_as(const fold_task& task) {
  if (task.how == reduction::sum)
    fold_tiles<reduction::sum, Stored, Wide>(task);
  else if (task.how == reduction::max)
    fold_tiles<reduction::max, Stored, Wide>(task);
  else
    fold_tiles<reduction::min, Stored, Wide>(task);
}

// By value: no store to the arrays can then be suspected of changing the task.
TROUPE_VECTOR_CLONES void fold_with_vectors(fold_task task) {
  if (task.how == reduction::fixed_point_sum)
    return fold_tiles<reduction::fixed_point_sum, float, uint64_t>(task);
  switch (task.type) {
  case data_type::float16:
    return fold_as<_Float16, float>(task);
  case data_type::bfloat16:
    return fold_as<bfloat16, float>(task);
  case data_type::float32:
    return fold_as<float>(task);
  case data_type::float64:
    return fold_as<double>(task);
  case data_type::int32:
    return fold_as<int32_t>(task);
  case data_type::int64:
    return fold_as<int64_t>(task);
  default:
    return fold_as<uint8_t>(task);
  }
}

} // namespace

void fold(const fold_task& task) {
  fold_with_vectors(task);
}

} // namespace troupe
