#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

namespace troupe {

/// Consecutive **units** of a global batch: samples, or micro-batches where the cut is fixed.
struct unit_share {
  int64_t begin = 0;
  int64_t end = 0;
  int first_member = 0; ///< The one that has unit 0.
};

/// How the units of each batch are dealt to the members. By default that is evenly.
class shares {
public:
  shares() = default;

  /// `counts` are for a full batch. Unless it `scales`, one of another size is dealt evenly.
  shares(const std::vector<int64_t>& counts, bool scales)
      : starts_(counts.size() + 1), scales_(scales) {
    std::partial_sum(counts.begin(), counts.end(), starts_.begin() + 1);
  }

  bool are_even() const { return starts_.empty(); }

  /// Nothing if a batch of so many units is dealt evenly.
  std::optional<unit_share> of(int member, int64_t units) const {
    if (are_even() || (!scales_ && units != starts_.back()))
      return std::nullopt;
    const auto scaled = [&](int64_t start) {
      return (start * units + starts_.back() / 2) / starts_.back();
    };
    const auto second = std::ranges::upper_bound(starts_, 0, {}, scaled);
    return unit_share{scaled(starts_.at(member)), scaled(starts_.at(member + 1)),
                      static_cast<int>(second - starts_.begin() - 1)};
  }

private:
  std::vector<int64_t> starts_;
  bool scales_ = true;
};

} // namespace troupe
