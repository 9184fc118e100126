#include "net/comm/fold.hpp"

#include "config/errors.hpp"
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
  if constexpr (How == reduction::max) {
    if constexpr (std::is_floating_point_v<Wide>)
      return a > b || __builtin_isnan(a) ? a : b;
    else
      return a > b ? a : b;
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
[[gnu::always_inline]] inline bool fold_as(const fold_task& task) {
  if (task.type != c10::CppTypeToScalarType<Stored>::value)
    return false;
  if (task.how == reduction::sum)
    fold_tiles<reduction::sum, Stored, Wide>(task);
  else
    fold_tiles<reduction::max, Stored, Wide>(task);
  return true;
}

// By value: no store to the arrays can then be suspected of changing the task.
TROUPE_VECTOR_CLONES bool fold_known_type(fold_task task) {
  if (task.how == reduction::fixed_point_sum) {
    fold_tiles<reduction::fixed_point_sum, float, uint64_t>(task);
    return true;
  }
  return fold_as<float>(task) || fold_as<double>(task) || fold_as<int64_t>(task) ||
         fold_as<int32_t>(task) || fold_as<uint8_t>(task) || fold_as<c10::BFloat16, float>(task) ||
         fold_as<c10::Half, float>(task);
}

} // namespace

void fold(const fold_task& task) {
  invariant(fold_known_type(task), "only known types are reduced");
}

} // namespace troupe
