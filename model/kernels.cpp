#include "model/kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace troupe::kernels {
namespace {

#if defined(__x86_64__)
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] auto run_with_avx2(const Loop& loop) {
  return loop();
}
#endif

/// Runs `loop` as compiled for the widest vectors that this processor has.
template <class Loop>
auto vectorized(const Loop& loop) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2"))
    return run_with_avx2(loop);
#endif
  return loop();
}

// AVX2 cannot convert between double and int64. But adding this constant to a double under 2^51
// rounds it, and leaves it as a whole number in the low bits; two such halves cover all 64 bits.
constexpr double shifter = 0x1.8p52;
constexpr auto shifter_bits = std::bit_cast<uint64_t>(shifter);

uint64_t to_fixed(double value) {
  const double scaled = value * (fixed_point_scale * 0x1p-32);
  const double high = scaled + shifter;
  const double low = (scaled - (high - shifter)) * 0x1p32 + shifter;
  return (std::bit_cast<uint64_t>(high) << 32) + (std::bit_cast<uint64_t>(low) - shifter_bits);
}

double to_real(int64_t fixed) {
  // Flipping the sign bit adds 2^63, which makes the high half unsigned.
  const auto bits = static_cast<uint64_t>(fixed) ^ (uint64_t{1} << 63);
  const double high = std::bit_cast<double>(shifter_bits | (bits >> 32)) - (shifter + 0x1p31);
  const double low = std::bit_cast<double>(shifter_bits | (bits & 0xffffffff)) - shifter;
  return (high * 0x1p32 + low) * (1 / fixed_point_scale);
}

template <bool First, class T>
bool add_all(std::span<const T> values, T limit, int64_t* sums) {
  int outside = 0;
  for (size_t at = 0; at < values.size(); ++at) {
    outside |= std::abs(values[at]) < limit ? 0 : 1;
    const auto before = First ? 0 : static_cast<uint64_t>(sums[at]);
    sums[at] = static_cast<int64_t>(before + to_fixed(values[at]));
  }
  return outside == 0;
}

} // namespace

template <class T>
double sum_of_squares(std::span<const T> values) {
  return vectorized([values] {
    constexpr size_t lanes = 32;
    constexpr size_t rows_per_block = 64; // Few enough that float sums lose little.
    double total = 0;
    size_t at = 0;
    while (values.size() - at >= lanes) {
      std::array<T, lanes> sums = {};
      const auto rows = std::min(rows_per_block, (values.size() - at) / lanes);
      for (size_t row = 0; row < rows; ++row, at += lanes)
        for (size_t lane = 0; lane < lanes; ++lane)
          sums[lane] += values[at + lane] * values[at + lane];
      for (const auto sum : sums)
        total += sum;
    }
    for (; at < values.size(); ++at)
      total += values[at] * values[at];
    return total;
  });
}

template <class T>
bool add_fixed_point(std::span<const T> values, double limit, bool first, int64_t* sums) {
  return vectorized([=] {
    return first ? add_all<true>(values, static_cast<T>(limit), sums)
                 : add_all<false>(values, static_cast<T>(limit), sums);
  });
}

template <class T>
void from_fixed_point(const int64_t* sums, std::span<T> values) {
  vectorized([=] {
    std::transform(sums, sums + values.size(), values.begin(),
                   [](int64_t sum) { return static_cast<T>(to_real(sum)); });
  });
}

template double sum_of_squares(std::span<const float>);
template double sum_of_squares(std::span<const double>);
template bool add_fixed_point(std::span<const float>, double, bool, int64_t*);
template bool add_fixed_point(std::span<const double>, double, bool, int64_t*);
template void from_fixed_point(const int64_t*, std::span<float>);
template void from_fixed_point(const int64_t*, std::span<double>);

} // namespace troupe::kernels
