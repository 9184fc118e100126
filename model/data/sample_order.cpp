#include "model/data/sample_order.hpp"

#include <algorithm>
#include <bit>

namespace troupe {
namespace {

/// One step of SplitMix64.
uint64_t scramble(uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

/// A Feistel network on very few bits reaches some orders far more often than others.
constexpr int min_half_bits = 3;
constexpr uint64_t feistel_rounds = 6;

} // namespace

index_range index_range::part(int64_t index, int64_t parts) const {
  const auto start = [&](int64_t piece) {
    return begin + piece * (size() / parts) + std::min(piece, size() % parts);
  };
  return {start(index), start(index + 1)};
}

uint64_t mix_seed(std::initializer_list<uint64_t> parts) {
  uint64_t mixed = 0;
  for (const auto part : parts)
    mixed = scramble(scramble(mixed) ^ part);
  return mixed;
}

sample_order::sample_order(int64_t samples, int64_t batch, uint64_t seed, bool shuffle)
    : samples_(samples), batch_(batch), seed_(seed), shuffle_(shuffle),
      half_bits_(std::max(
          min_half_bits,
          (static_cast<int>(std::bit_width(static_cast<uint64_t>(samples - 1))) + 1) / 2)) {}

int64_t sample_order::batch_size(int64_t step) const {
  return std::min(batch_, samples_ - step % steps_per_epoch() * batch_);
}

void sample_order::select(int64_t step, index_range positions, std::vector<int64_t>& out) const {
  const auto first = step % steps_per_epoch() * batch_;
  const auto key = mix_seed({seed_, static_cast<uint64_t>(step / steps_per_epoch())});
  out.clear();
  for (auto position = first + positions.begin; position < first + positions.end; ++position)
    out.push_back(shuffle_ ? permute(position, key) : position);
}

// A Feistel network permutes the next power of four. Applying it again until the result is in
// range turns that into a permutation of the samples.
int64_t sample_order::permute(int64_t position, uint64_t key) const {
  const auto mask = (uint64_t{1} << half_bits_) - 1;
  auto value = static_cast<uint64_t>(position);
  do {
    auto left = value >> half_bits_;
    auto right = value & mask;
    for (uint64_t round = 0; round < feistel_rounds; ++round) {
      left ^= scramble(key ^ (round << 32) ^ right) & mask;
      std::swap(left, right);
    }
    value = (left << half_bits_) | right;
  } while (value >= static_cast<uint64_t>(samples_));
  return static_cast<int64_t>(value);
}

} // namespace troupe
