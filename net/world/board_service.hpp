#pragma once

#include "net/unique_fd.hpp"

#include <chrono>
#include <memory>

namespace troupe {

/// Serves the `board` to the processes that a gate has admitted, and finds those that are lost.
/// It has no thread until the first one comes.
class board_service {
public:
  /// A process is lost once it has left `timeout`'s worth of beats unanswered.
  board_service(std::chrono::milliseconds beat, std::chrono::milliseconds timeout);
  ~board_service();

  /// Always from the same thread. It does not block.
  void admit(unique_fd plain);

private:
  struct impl;
  std::unique_ptr<impl> impl_;
};

} // namespace troupe
