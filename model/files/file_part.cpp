#include "model/files/file_part.hpp"

#include <algorithm>

namespace troupe {

std::vector<file_part::stretch> file_part::cut(uint64_t header_bytes, size_t most_bytes) const {
  std::vector<stretch> stretches;
  std::string_view rest = bytes;
  const auto add = [&](byte_range range) {
    for (auto at = range.offset; at < range.end(); at += most_bytes) {
      stretches.push_back({at, rest.substr(0, std::min(range.end() - at, most_bytes))});
      rest.remove_prefix(stretches.back().bytes.size());
    }
  };
  add({0, outline.header_bytes});
  for (const auto& range : ranges)
    add({header_bytes + range.offset, range.bytes});
  return stretches;
}

file_part whole_file(file_bytes bytes) {
  const auto size = bytes.size();
  return {{.bytes = size, .file_bytes = size}, {{0, size}}, std::move(bytes)};
}

uint32_t layout_of(const std::vector<safetensors_entry>& entries, size_t count) {
  std::string text;
  for (size_t index = 0; index < count; ++index)
    text += entries[index].name + entries[index].type + std::to_string(entries[index].bytes);
  return checksum_of(text);
}

part_writer::part_writer(const std::vector<safetensors_entry>& entries, const text_map& metadata,
                         size_t common, int index, int count)
    : common_(common), part_{{index, count, layout_of(entries, common)}} {
  for (const auto& entry : entries)
    starts_.push_back(starts_.back() + entry.bytes);
  if (index > 0)
    return;
  part_.bytes = safetensors_header(entries, metadata);
  part_.outline.header_bytes = part_.bytes.size();
  part_.outline.file_bytes = part_.bytes.size() + starts_.back();
}

std::vector<entry_span> part_writer::even_spans(const std::vector<bool>& sliced) const {
  const auto size_of_entry = [&](size_t entry) {
    return entry < sliced.size() && sliced[entry] ? 0 : starts_[entry + 1] - starts_[entry];
  };
  uint64_t shared = 0;
  for (size_t entry = 0; entry < common_; ++entry)
    shared += size_of_entry(entry);
  const uint64_t index = part_.outline.index;
  const auto from = shared * index / part_.outline.count;
  const auto to = shared * (index + 1) / part_.outline.count;

  std::vector<entry_span> spans;
  uint64_t passed = 0;
  for (size_t entry = 0; entry + 1 < starts_.size(); passed += size_of_entry(entry++)) {
    auto begin = passed;
    auto end = passed + (entry < common_ || index == 0 ? size_of_entry(entry) : 0);
    if (entry < common_) {
      begin = std::max(begin, from);
      end = std::min(end, to);
    }
    if (begin < end)
      spans.push_back({entry, begin - passed, end - begin});
  }
  return spans;
}

void part_writer::append(size_t entry, size_t begin, std::string_view bytes) {
  const auto offset = starts_.at(entry) + begin;
  if (part_.ranges.empty() || part_.ranges.back().end() != offset)
    part_.ranges.push_back({offset, 0});
  part_.ranges.back().bytes += bytes.size();
  part_.bytes += bytes;
}

file_part part_writer::finish() {
  part_.outline.bytes = part_.bytes.size();
  return std::move(part_);
}

} // namespace troupe
