#pragma once

#include "base/unique_fd.hpp"

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace troupe {

/// Bytes that several links can send without a copy for each.
using shared_bytes = std::shared_ptr<const std::string>;

inline shared_bytes share(std::string bytes) {
  return std::make_shared<const std::string>(std::move(bytes));
}

struct frame {
  uint32_t kind = 0;
  uint64_t id = 0;
  std::string bytes;
};

/// Frames over a stream socket. Any thread may call it, and no call blocks.
class frame_link {
public:
  static constexpr uint64_t max_bytes = uint64_t{4} << 30U;

  virtual ~frame_link() = default;

  /// Frames arrive in the order of these calls. Once the link is closed, they are dropped.
  virtual void send(uint32_t kind, uint64_t id, shared_bytes bytes) = 0;
  virtual void close() = 0;
};

/// The thread that serves frame links, and runs all their callbacks.
class frame_loop {
public:
  frame_loop();
  ~frame_loop();

  /// `closed` runs once, after the last `received`, unless the link is destroyed first.
  std::shared_ptr<frame_link> attach(unique_fd socket, std::function<void(frame)> received,
                                     std::function<void()> closed);

  void after(std::chrono::milliseconds delay, std::function<void()> task);

private:
  struct impl;
  std::unique_ptr<impl> impl_;
};

} // namespace troupe
