#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

/// Kernels that spoil a GPU, whether that is real or simulated.
namespace troupe::testing {

inline void write_to_illegal_address(at::Device device) {
  constexpr uintptr_t nowhere = 4096;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  at::for_blob(reinterpret_cast<void*>(nowhere), {1024})
      .options(at::device(device).dtype(at::kFloat))
      .target_device(device)
      .make_tensor()
      .add_(1);
}

inline void fail_assertion(at::Device device) {
  at::zeros({2, 2}, device).index_select(0, at::full({1}, 7, at::device(device).dtype(at::kLong)));
}

} // namespace troupe::testing
