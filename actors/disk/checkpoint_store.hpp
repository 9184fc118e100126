#pragma once

#include "base/staged_file.hpp"
#include "model/files/file_piece.hpp"

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// Sums up a file as it goes by.
struct file_digest {
  uint64_t bytes = 0;
  uint32_t crc32 = 0;

  void add(std::string_view more);
  void add(const file_piece& next);
  bool operator==(const file_digest&) const = default;
};

/// The `checkpoints/` of a run: a folder for each, with the state and a manifest.
class checkpoint_store {
public:
  struct checkpoint {
    int64_t step = 0;
    std::filesystem::path state;
    uint64_t bytes = 0;
  };

  checkpoint_store(const std::filesystem::path& out, int keep);

  /// By its name alone.
  static std::optional<int64_t> newest_step(const std::filesystem::path& out);
  static bool has_any(const std::filesystem::path& out) { return newest_step(out).has_value(); }

  /// Makes `state` the checkpoint of `step`, drops the oldest, and returns its folder.
  std::filesystem::path commit(staged_file& state, const file_digest& digest, int64_t step) const;

  std::filesystem::path state_of(int64_t step) const;

  /// The newest whose checksum is right. What is wrong with newer ones is added to `complaints`.
  std::optional<checkpoint> newest_sound(std::vector<std::string>& complaints) const;

private:
  std::filesystem::path folder_;
  int keep_;
};

} // namespace troupe
