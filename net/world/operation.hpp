#pragma once

#include "net/tensor/collective_call.hpp"
#include "troupe/world.hpp"

namespace troupe::detail {

/// What the copies of an `operation` share. It no longer changes once it has ended.
struct operation_state {
  /// Any thread. Only the first call counts.
  void end(tensor_list made, std::exception_ptr failed);

  uint64_t ended_as = 0; ///< Its place among all that have ended in this process; 0 until then.
  tensor_list results;
  std::exception_ptr failure;
};

} // namespace troupe::detail
