#include "actors/shelf/shelved_pieces.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/files/safetensors.hpp"

#include <fmt/format.h>

namespace troupe {

std::string key_of_piece(const std::string& prefix, uint64_t offset) {
  return fmt::format("{}{:015}", prefix, offset);
}

file_piece put_piece(object_store& store, const std::string& prefix, uint64_t offset,
                     std::string_view bytes, const std::stop_token& stop) {
  store.put(key_of_piece(prefix, offset), bytes, stop);
  return {{offset, bytes.size()}, checksum_of(bytes)};
}

std::string get_piece(object_store& store, const std::string& prefix, const file_piece& piece,
                      const std::stop_token& stop) {
  const auto key = key_of_piece(prefix, piece.place.offset);
  auto bytes = store.get(key, stop);
  if (!bytes)
    throw damaged_checkpoint(key + " is missing");
  if (bytes->size() != piece.place.bytes || checksum_of(*bytes) != piece.crc32)
    throw damaged_checkpoint(key + " does not match the manifest's checksum");
  return std::move(*bytes);
}

void require_shared(object_store& store, const std::string& place, const std::string& owner,
                    const std::stop_token& stop) {
  // In this order, since an heir becomes the owner before its first key goes.
  if (store.get(heir_key, stop) != owner && store.get(owner_key, stop) != owner)
    throw input_error(fmt::format(
        "job.checkpoints is {}, but a worker does not find there what the supervisor has written; "
        "{}",
        printable(place),
        place.starts_with('/') ? "name a folder that all nodes share, or leave the setting out"
                               : "give the supervisor and all agents the same AWS_* variables"));
}

} // namespace troupe
