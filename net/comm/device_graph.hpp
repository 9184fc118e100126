#pragma once

#include <functional>

namespace troupe {

/// The kernels that a piece of code queues on a GPU, kept so that one call launches them all.
class device_graph {
public:
  virtual ~device_graph() = default;

  /// Calls `work`, whose kernels are kept and not run. The current stream must not be the default.
  virtual void record(const std::function<void()>& work) = 0;

  /// Queues them on the current stream. They use the memory that they were recorded with.
  virtual void replay() = 0;
};

} // namespace troupe
