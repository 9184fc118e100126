#include "model/train/batch_cut.hpp"

#include "model/feed/rows.hpp"

namespace troupe {

std::vector<index_range> batch_cut::passes_over(index_range piece) const {
  const auto parts = (piece.size() + micro_batch - 1) / micro_batch;
  std::vector<index_range> passes;
  for (int64_t part = 0; part < parts; ++part)
    if (const auto range = piece_of(piece, part, parts, needs_pairs); range.size() > 0)
      passes.push_back(range);
  return passes;
}

batch_share batch_cut::share_of(int64_t samples, batch_sharer sharer) const {
  const index_range whole = {0, samples};
  const auto deal = [&](int64_t units) {
    return sharer.dealt != nullptr ? sharer.dealt->of(sharer.index, units) : std::nullopt;
  };
  if (shards > 0) {
    const auto even = index_range{0, shards}.part(sharer.index, sharer.count);
    const auto [begin, end, first] = deal(shards).value_or(unit_share{even.begin, even.end});
    batch_share share{{}, static_cast<int>(begin), end - begin, shards, first};
    for (auto shard = begin; shard < end; ++shard)
      share.pieces.push_back(piece_of(whole, shard, shards, needs_pairs));
    return share;
  }
  const auto even = piece_of(whole, sharer.index, sharer.count, needs_pairs);
  if (!is_fixed) {
    const auto [begin, end, first] = deal(samples).value_or(unit_share{even.begin, even.end});
    return {{{begin, end}}, 0, end - begin, samples, first};
  }
  std::vector<index_range> all;
  for (int index = 0; index < sharer.count; ++index)
    std::ranges::copy(passes_over(piece_of(whole, index, sharer.count, needs_pairs)),
                      std::back_inserter(all));
  const auto dealt = deal(std::ssize(all));
  if (!dealt)
    return {{even}, 0, std::ssize(passes_over(even)), std::ssize(all)};
  return {std::vector(all.begin() + dealt->begin, all.begin() + dealt->end), 0,
          dealt->end - dealt->begin, std::ssize(all), dealt->first_member};
}

} // namespace troupe
