#pragma once

#include <string>

namespace troupe {

/// An error after which a process can no longer use its GPU. CUDA calls these sticky.
struct gpu_fault {
  enum class source {
    program,  ///< A kernel's assertion failed, as it does on an index out of range.
    unclear,  ///< A faulty kernel and a faulty card can both cause it, such as an illegal address.
    hardware, ///< The card's memory or links.
  };

  source blame = source::unclear;
  std::string message; ///< In CUDA's words.
};

} // namespace troupe
