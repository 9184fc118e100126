#include "model/files/safetensors.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <nlohmann/json.hpp>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <set>
#include <utility>

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are written as they are");

constexpr size_t length_bytes = sizeof(uint64_t);
constexpr uint64_t max_header_bytes = 100'000'000; // The format's own limit.

/// Nothing unless `list` is one of whole numbers from 0.
std::optional<std::vector<int64_t>> sizes_in(const nlohmann::json& list) {
  const auto is_size = [](const nlohmann::json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX;
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size))
    return std::nullopt;
  return list.get<std::vector<int64_t>>();
}

/// Whether each byte from `begin` to `end` belongs to one tensor.
bool tiles(const safetensors_index& index, size_t begin, size_t end) {
  std::multiset<std::pair<size_t, size_t>> places;
  for (const auto& [name, entry] : index.entries)
    places.emplace(entry.offset, entry.bytes);
  for (const auto& [offset, bytes] : places)
    if (std::exchange(begin, begin + bytes) != offset)
      return false;
  return begin == end;
}

} // namespace

bool fills_its_shape(const safetensors_entry& entry) {
  static const std::map<std::string, size_t> widths = {
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E5M2", 1}, {"F8_E4M3", 1},
      {"U16", 2},  {"I16", 2}, {"F16", 2}, {"BF16", 2},    {"U32", 4},
      {"I32", 4},  {"F32", 4}, {"U64", 8}, {"I64", 8},     {"F64", 8}};
  const auto width = widths.find(entry.type);
  if (width == widths.end())
    return true;
  size_t bytes = width->second;
  for (const auto size : entry.shape)
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      return false;
  return bytes == entry.bytes;
}

std::string safetensors_header(const std::vector<safetensors_entry>& entries,
                               const text_map& metadata) {
  nlohmann::json header = {{"__metadata__", metadata}};
  size_t offset = 0;
  for (const auto& entry : entries) {
    header[entry.name] = {{"dtype", entry.type},
                          {"shape", entry.shape},
                          {"data_offsets", {offset, offset + entry.bytes}}};
    offset += entry.bytes;
  }
  auto text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' '); // So that a reader can use the tensors in place.
  const auto length = std::bit_cast<std::array<char, length_bytes>>(uint64_t{text.size()});
  return std::string(length.data(), length.size()) + text;
}

uint64_t safetensors_header_bytes(std::string_view start) {
  uint64_t length = 0;
  start.copy(reinterpret_cast<char*>(&length), length_bytes);
  return length_bytes + (length > max_header_bytes ? 0 : length);
}

safetensors_index parse_safetensors(std::string_view file, const std::string& subject,
                                    std::optional<uint64_t> size) {
  const auto total = size.value_or(file.size());
  const auto damaged = [&](const std::string& how) {
    return input_error(subject + " is damaged: " + how);
  };
  uint64_t length = 0;
  file.copy(reinterpret_cast<char*>(&length), length_bytes);
  if (file.size() < length_bytes || length > std::min(max_header_bytes, file.size() - length_bytes))
    throw damaged("it is truncated, or not a safetensors file");
  const auto start = length_bytes + length;
  safetensors_index index;
  try {
    const auto header = nlohmann::json::parse(file.substr(length_bytes, length));
    for (const auto& [name, value] : header.get_ref<const nlohmann::json::object_t&>()) {
      if (name == "__metadata__") {
        if (!value.is_null())
          value.get_to(index.metadata);
        continue;
      }
      const auto offsets = sizes_in(value.at("data_offsets"));
      const auto shape = sizes_in(value.at("shape"));
      if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back() || !shape)
        throw damaged("its header gives " + in_quotes(name) + " no proper shape and place");
      const auto begin = static_cast<size_t>(offsets->front());
      const auto end = static_cast<size_t>(offsets->back());
      if (end > total - start)
        throw damaged("it is truncated before the end of " + printable(name));
      const safetensors_entry entry{.name = name,
                                    .type = value.at("dtype").get<std::string>(),
                                    .shape = *shape,
                                    .bytes = end - begin,
                                    .offset = start + begin};
      if (!fills_its_shape(entry))
        throw damaged("the size of " + printable(name) + " does not match its shape");
      index.entries[name] = entry;
    }
  } catch (const nlohmann::json::exception&) {
    throw damaged("its header cannot be read");
  }
  if (!tiles(index, start, total))
    throw damaged("its tensors overlap, or some of its bytes belong to none");
  return index;
}

uint32_t checksum_of(std::string_view bytes) {
  return static_cast<uint32_t>(
      ::crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

} // namespace troupe
