#pragma once

#include "config/job_settings.hpp"
#include "tests/support/temp_dir.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

namespace troupe::testing {

/// The code that an IDX header has for elements of type `T`.
template <class T>
constexpr char idx_code() {
  if (std::is_floating_point_v<T>)
    return sizeof(T) == 4 ? 0x0d : 0x0e;
  if (sizeof(T) == 1)
    return std::is_unsigned_v<T> ? 0x08 : 0x09;
  return sizeof(T) == 2 ? 0x0b : 0x0c;
}

/// The bytes of an IDX file. Nothing checks that `values` fit `sizes`.
template <class T>
std::string idx_bytes(const std::vector<uint32_t>& sizes, const std::vector<T>& values) {
  std::string bytes = {0, 0, idx_code<T>(), static_cast<char>(sizes.size())};
  const auto append = [&](auto value) {
    auto word = std::bit_cast<std::array<char, sizeof value>>(value);
    if (std::endian::native == std::endian::little)
      std::ranges::reverse(word);
    bytes.append(word.data(), word.size());
  };
  std::ranges::for_each(sizes, append);
  std::ranges::for_each(values, append);
  return bytes;
}

/// Small square images whose class can be learnt: pixel `label` is bright, and the rest is noise.
struct toy_images {
  static constexpr uint32_t side = 4;
  static constexpr uint32_t features = side * side;
  static constexpr uint32_t classes = 10;

  explicit toy_images(uint32_t count, uint32_t seed = 1) {
    std::mt19937 random(seed);
    for (uint32_t sample = 0; sample < count; ++sample) {
      labels.push_back(static_cast<uint8_t>(random() % classes));
      for (uint32_t pixel = 0; pixel < features; ++pixel)
        pixels.push_back(static_cast<uint8_t>(random() % 128 + (pixel == labels.back() ? 128 : 0)));
    }
  }

  uint32_t size() const { return static_cast<uint32_t>(labels.size()); }
  std::string images_file() const { return idx_bytes({size(), side, side}, pixels); }
  std::string labels_file() const { return idx_bytes({size()}, labels); }

  std::vector<uint8_t> pixels; ///< [size, side, side]
  std::vector<uint8_t> labels; ///< [size]
};

/// Writes `train-images`, `train-labels` and, unless `test` is empty, `test-images` and
/// `test-labels`.
inline data_settings write_data(const temp_dir& dir, const toy_images& train,
                                const toy_images& test = toy_images(0)) {
  data_settings files{.train = dir.write("train-images", train.images_file()),
                      .train_labels = dir.write("train-labels", train.labels_file())};
  if (test.size() > 0) {
    files.test = dir.write("test-images", test.images_file());
    files.test_labels = dir.write("test-labels", test.labels_file());
  }
  return files;
}

} // namespace troupe::testing
