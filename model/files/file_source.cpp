#include "model/files/file_source.hpp"

#include <algorithm>
#include <deque>
#include <future>

namespace troupe {
namespace {

constexpr size_t most_blocks_in_flight = 3;

} // namespace

std::string file_source::start(uint64_t bytes) const {
  std::string text;
  read({{{0, std::min(bytes, size())}, [&](size_t, std::string_view more) { text += more; }}});
  return text;
}

safetensors_index file_source::index(const std::string& subject) const {
  return parse_safetensors(start(safetensors_header_bytes(start(sizeof(uint64_t)))), subject,
                           size());
}

void file_source::read(std::vector<landing> landings) const {
  std::erase_if(landings, [](const landing& each) { return each.from.bytes == 0; });
  std::ranges::sort(landings, {}, [](const landing& each) { return each.from.offset; });
  std::vector<size_t> needed;
  for (size_t block = 0; const auto& each : landings)
    for (; block < blocks_.size() && blocks_[block].offset < each.from.end(); ++block)
      if (blocks_[block].end() > each.from.offset)
        needed.push_back(block);

  std::deque<std::future<std::string>> coming;
  auto unasked = needed.begin();
  auto unfinished = landings.begin();
  for (const auto block : needed) {
    std::string fetched;
    if (fetch_) {
      for (; unasked != needed.end() && coming.size() < most_blocks_in_flight; ++unasked)
        coming.push_back(std::async(std::launch::async, std::cref(fetch_), *unasked));
      fetched = coming.front().get();
      coming.pop_front();
    }
    const std::string_view bytes = fetch_ ? fetched : whole_;
    const auto& place = blocks_[block];
    for (; unfinished != landings.end() && unfinished->from.offset < place.end(); ++unfinished) {
      const auto& [from, take] = *unfinished;
      const auto begin = std::max(from.offset, place.offset);
      take(begin - from.offset, bytes.substr(begin - place.offset, from.end() - begin));
      if (from.end() > place.end())
        break;
    }
  }
}

} // namespace troupe
