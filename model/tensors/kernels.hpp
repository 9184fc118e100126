#pragma once

#include <cstdint>
#include <span>

/// Loops over tensors whose results are the same bits on any x86-64 or ARM processor and with any
/// number of threads, which libtorch's reductions do not promise. `T` is `float` or `double`.
namespace troupe::kernels {

/// Not finite if any value is not.
template <class T>
double sum_of_squares(std::span<const T> values);

/// Rounds `values` to fixed point and adds them to `sums`, or if `first` overwrites those.
/// Returns false, leaving junk, unless every magnitude is under `limit`.
template <class T>
bool add_fixed_point(std::span<const T> values, double limit, bool first, int64_t* sums);

template <class T>
void from_fixed_point(const int64_t* sums, std::span<T> values);

/// Copies `values`, and returns whether every magnitude is under `limit`.
bool copy_within(std::span<const float> values, double limit, float* copies);

/// Maps 0 to 255 onto 0 to 1.
void scale_bytes(std::span<const uint8_t> bytes, float* scaled);

} // namespace troupe::kernels
