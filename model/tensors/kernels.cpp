#include "model/tensors/kernels.hpp"

#include "net/comm/fixed_point.hpp"

#include <algorithm>
#include <array>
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

template <bool First, class T>
bool add_all(std::span<const T> values, T limit, int64_t* sums) {
  int outside = 0;
  for (size_t at = 0; at < values.size(); ++at) {
    outside |= std::abs(values[at]) < limit ? 0 : 1;
    const auto before = First ? 0 : static_cast<uint64_t>(sums[at]);
    sums[at] = static_cast<int64_t>(before + fixed_point::from_real(values[at]));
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
    std::transform(sums, sums + values.size(), values.begin(), [](int64_t sum) {
      return static_cast<T>(fixed_point::to_real(static_cast<uint64_t>(sum)));
    });
  });
}

bool copy_within(std::span<const float> values, double limit, float* copies) {
  return vectorized([values, copies, bound = static_cast<float>(limit)] {
    int outside = 0;
    for (size_t at = 0; at < values.size(); ++at) {
      outside |= std::abs(values[at]) < bound ? 0 : 1;
      copies[at] = values[at];
    }
    return outside == 0;
  });
}

void scale_bytes(std::span<const uint8_t> bytes, float* scaled) {
  vectorized([=] {
    std::ranges::transform(bytes, scaled,
                           [](uint8_t byte) { return static_cast<float>(byte) / 255; });
  });
}

template double sum_of_squares(std::span<const float>);
template double sum_of_squares(std::span<const double>);
template bool add_fixed_point(std::span<const float>, double, bool, int64_t*);
template bool add_fixed_point(std::span<const double>, double, bool, int64_t*);
template void from_fixed_point(const int64_t*, std::span<float>);
template void from_fixed_point(const int64_t*, std::span<double>);

} // namespace troupe::kernels
