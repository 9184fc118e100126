#include "actors/state/output_store.hpp"

#include <algorithm>

namespace troupe {
namespace {

size_t weight_of(const output_chunk& chunk) {
  return sizeof chunk + chunk.text.size() + chunk.prefix.size();
}

} // namespace

void output_store::add(output_chunk chunk) {
  auto& own = ranks_[chunk.rank];
  own.bytes += weight_of(chunk);
  bytes_ += weight_of(chunk);
  own.chunks.emplace_back(++last_number_, std::move(chunk));
  while (bytes_ > most_bytes_) {
    auto& largest =
        std::ranges::max_element(ranks_, {}, [](auto& each) { return each.second.bytes; })->second;
    const auto& [number, oldest] = largest.chunks.front();
    largest.last_dropped = number;
    largest.bytes -= weight_of(oldest);
    bytes_ -= weight_of(oldest);
    largest.chunks.pop_front();
  }
}

std::vector<output_chunk> output_store::read(int64_t& position, size_t most_bytes) const {
  std::map<int64_t, std::pair<const output_chunk*, bool>> unread;
  for (const auto& [rank, own] : ranks_) {
    bool missed = own.last_dropped > position;
    for (auto next = std::ranges::upper_bound(own.chunks, position, {}, &numbered::first);
         next != own.chunks.end(); ++next)
      unread[next->first] = {&next->second, std::exchange(missed, false)};
  }
  std::vector<output_chunk> chunks;
  size_t taken = 0;
  for (const auto& [number, entry] : unread) {
    if (taken >= most_bytes)
      return chunks;
    auto& chunk = chunks.emplace_back(*entry.first);
    chunk.after_gap = chunk.after_gap || entry.second;
    taken += weight_of(chunk);
    position = number;
  }
  position = last_number_;
  return chunks;
}

std::vector<output_chunk> output_store::take_all() {
  int64_t position = 0;
  auto all = read(position, SIZE_MAX);
  *this = output_store(most_bytes_);
  return all;
}

} // namespace troupe
