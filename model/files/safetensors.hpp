#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// The safetensors format, apart from any tensor library.
namespace troupe {

using text_map = std::map<std::string, std::string>;

/// One tensor of a file.
struct safetensors_entry {
  std::string name;
  std::string type; ///< Such as `F32`.
  std::vector<int64_t> shape;
  size_t bytes = 0;
  size_t offset = 0; ///< From the start of the file; set by `parse_safetensors`.
};

struct safetensors_index {
  text_map metadata;
  std::map<std::string, safetensors_entry> entries;
};

/// True for a type that is unknown here, which whoever needs the tensor will refuse.
bool fills_its_shape(const safetensors_entry& entry);

/// The start of a file. The bytes of `entries` must follow it, in their order.
std::string safetensors_header(const std::vector<safetensors_entry>& entries,
                               const text_map& metadata);

/// How many bytes `parse_safetensors` needs of a file whose first eight are `start`.
uint64_t safetensors_header_bytes(std::string_view start);

/// Reads a file's header, and checks that its tensors fill their shapes and the rest of the file.
/// If the file's `size` is given, its start will do. Throws `input_error` with `subject` as the
/// start of the message.
safetensors_index parse_safetensors(std::string_view file, const std::string& subject,
                                    std::optional<uint64_t> size = {});

/// The CRC-32 of `bytes`.
uint32_t checksum_of(std::string_view bytes);

} // namespace troupe
