#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

namespace troupe {

/// Bytes that a worker has printed. They need not be whole lines.
struct output_chunk {
  static constexpr int unranked = -1;
  static constexpr int from_troupe = -2;

  int rank = unranked;
  std::string text;
  bool is_error = false;
  bool shown = true;  ///< Whether `launch` prints it.
  std::string prefix; ///< What `launch` puts before each line.
  bool after_gap = false;
};

/// The latest output of a job. Past its limit it drops the oldest of the rank that has the most, so
/// that a flood costs the other ranks nothing. Pure.
class output_store {
public:
  explicit output_store(size_t most_bytes) : most_bytes_(most_bytes) {}

  void add(output_chunk chunk);

  /// What has come after `position`, which starts at 0, up to about `most_bytes`. Moves `position`.
  std::vector<output_chunk> read(int64_t& position, size_t most_bytes) const;

  std::vector<output_chunk> take_all();

  int64_t end() const { return last_number_; }
  size_t bytes() const { return bytes_; }

private:
  using numbered = std::pair<int64_t, output_chunk>;

  struct backlog {
    std::deque<numbered> chunks;
    size_t bytes = 0;
    int64_t last_dropped = 0;
  };

  size_t most_bytes_;
  size_t bytes_ = 0;
  int64_t last_number_ = 0;
  std::map<int, backlog> ranks_;
};

} // namespace troupe
