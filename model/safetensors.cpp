#include "model/safetensors.hpp"

#include "config/errors.hpp"
#include "config/text.hpp"

#include <nlohmann/json.hpp>
#include <zlib.h>

#include <array>
#include <bit>

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are written as they are");

constexpr size_t length_bytes = sizeof(uint64_t);
constexpr uint64_t max_header_bytes = 100'000'000; // The format's own limit.

} // namespace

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

safetensors_index parse_safetensors(std::string_view file, const std::string& subject) {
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
        value.get_to(index.metadata);
        continue;
      }
      const auto [begin, end] = value.at("data_offsets").get<std::pair<size_t, size_t>>();
      if (begin > end || end > file.size() - start)
        throw damaged("it is truncated before the end of " + printable(name));
      index.entries[name] = {.name = name,
                             .type = value.at("dtype").get<std::string>(),
                             .shape = value.at("shape").get<std::vector<int64_t>>(),
                             .bytes = end - begin,
                             .offset = start + begin};
    }
  } catch (const nlohmann::json::exception&) {
    throw damaged("its header cannot be read");
  }
  return index;
}

uint32_t checksum_of(std::string_view bytes) {
  return static_cast<uint32_t>(
      ::crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

} // namespace troupe
