#pragma once

#include "actors/protocol/messages.hpp"
#include "base/file_bytes.hpp"

#include <deque>
#include <memory>
#include <optional>

namespace troupe {

/// Cuts a worker's files into chunks, one in flight at a time, and joins those of a checkpoint.
/// Each call returns the message to send next, if there is one.
class file_transfer {
public:
  explicit file_transfer(worker_id worker) : worker_(worker) {}

  /// Queues a file, in place of an older one of its kind that is still waiting.
  std::optional<file_chunk> add(file_kind kind, int64_t step,
                                std::shared_ptr<const file_bytes> bytes);

  /// A checkpoint that is refused is dropped. A model waits for `restart`.
  std::optional<file_chunk> on(const chunk_taken& receipt);

  /// Whether a model was refused and waits.
  bool stalled() const { return stalled_; }

  /// Starts the current file again.
  std::optional<file_chunk> restart();

  std::optional<file_chunk> drop_model();
  void clear();

  /// Starts to fetch the checkpoint, or starts again.
  chunk_wanted fetch();
  bool fetching() const { return download_.has_value(); }

  struct arrival {
    std::optional<chunk_wanted> next;
    std::optional<file_bytes> whole;
  };
  arrival on(const file_chunk& chunk);

private:
  struct parcel {
    file_kind kind;
    int64_t step;
    std::shared_ptr<const file_bytes> bytes;
  };

  file_chunk current_chunk() const;

  worker_id worker_;
  int64_t transfer_ = 0;
  std::deque<parcel> uploads_;
  size_t offset_ = 0;
  bool stalled_ = false;
  std::optional<file_bytes> download_;
};

} // namespace troupe
