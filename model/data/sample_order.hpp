#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

namespace troupe {

/// The positions from `begin` up to, but not including, `end`.
struct index_range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }

  bool operator==(const index_range&) const = default;

  /// One of `parts` consecutive pieces whose sizes differ by one at most, the larger ones first.
  index_range part(int64_t index, int64_t parts) const;
};

/// One well-mixed number from several, the same on every machine.
uint64_t mix_seed(std::initializer_list<uint64_t> parts);

/// Says which samples each step trains on, from the seed and the step alone.
/// It keeps no table, so its cost depends on neither the data's size nor the number of workers.
class sample_order {
public:
  sample_order(int64_t samples, int64_t batch, uint64_t seed, bool shuffle);

  int64_t steps_per_epoch() const { return (samples_ - 1) / batch_ + 1; }

  /// The size of the global batch of `step`; an epoch's last may be short.
  int64_t batch_size(int64_t step) const;

  /// Sets `out` to the samples at `positions` of the global batch of `step`.
  void select(int64_t step, index_range positions, std::vector<int64_t>& out) const;

private:
  int64_t permute(int64_t position, uint64_t key) const;

  int64_t samples_;
  int64_t batch_;
  uint64_t seed_;
  bool shuffle_;
  int half_bits_;
};

} // namespace troupe
