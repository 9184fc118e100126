#pragma once

#include "actors/state/output_store.hpp"
#include "base/unique_fd.hpp"
#include "cli/launch/line_filter.hpp"

#include <atomic>
#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <thread>

namespace troupe {

using chunk_sink = std::function<void(const output_chunk&)>;

/// Passes on one stream of a worker until all its writers have ended. It has a thread of its own
/// and a bounded buffer, so a flood or a slow reader holds up that worker alone.
class output_relay {
public:
  struct targets {
    std::filesystem::path file; ///< Empty for none.
    bool console = false;       ///< This process's.
    chunk_sink job;
    output_chunk label; ///< All but the text.
    std::optional<line_filter> filter;
  };

  /// Throws `std::system_error` if the file cannot be made.
  output_relay(unique_fd source, targets to);

  /// When it last had bytes, or else when it began.
  std::chrono::steady_clock::time_point last_heard() const { return last_heard_; }

  /// Waits for the stream to end, and returns its last lines.
  std::string finish();

private:
  void run();
  void store(std::string_view bytes);

  unique_fd source_;
  targets to_;
  unique_fd file_;
  std::string tail_;
  std::atomic<std::chrono::steady_clock::time_point> last_heard_ = std::chrono::steady_clock::now();
  std::jthread thread_;
};

} // namespace troupe
