#include "model/data/file_checksum.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <zlib.h>

#include <ctime>
#include <fstream>
#include <vector>

namespace troupe {
namespace {

constexpr uint64_t checksum_piece_bytes = uint64_t{64} << 10;
constexpr uint64_t spread_pieces = 1024;

uint32_t compute_checksum(const byte_reader& file, uint64_t offset) {
  const auto end = static_cast<uint64_t>(file.stamp().size);
  std::vector<char> piece(checksum_piece_bytes);
  uLong checksum = 0;
  const auto add = [&](uint64_t at) {
    const auto part = std::span(piece).first(std::min<uint64_t>(piece.size(), end - at));
    file.read_at(at, part);
    checksum = ::crc32_z(checksum, reinterpret_cast<const Bytef*>(part.data()), part.size());
  };
  if (end - offset <= max_checksummed_bytes) {
    for (auto at = offset; at < end; at += piece.size())
      add(at);
  } else {
    for (uint64_t index = 0; index < spread_pieces; ++index)
      add(offset + (end - offset - piece.size()) * index / (spread_pieces - 1));
  }
  return static_cast<uint32_t>(checksum);
}

} // namespace

uint32_t file_checksum(const byte_reader& file, uint64_t offset,
                       const std::filesystem::path& folder) {
  struct stat status = {};
  if (folder.empty() || ::fstat(file.descriptor(), &status) != 0)
    return compute_checksum(file, offset);
  // A program can set the time of writing back, but not the time of the last change.
  const auto version =
      fmt::format("version 1: {} {} {} {}.{}", offset, file.stamp().size, file.stamp().written_ns,
                  status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  const auto note = folder / fmt::format("{:x}-{:x}", status.st_dev, status.st_ino);
  std::ifstream known(note);
  std::string known_version;
  uint32_t checksum = 0;
  if (std::getline(known, known_version) && known_version == version && known >> checksum &&
      known.get() == '\n')
    return checksum;

  // File times are coarse, so a file that has just changed could change again unnoticed.
  const bool settled = std::time(nullptr) > status.st_ctim.tv_sec + 1;
  checksum = compute_checksum(file, offset);
  file.check_unchanged();
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  if (settled)
    std::ofstream(note) << fmt::format("{}\n{}\n", version, checksum);
  return checksum;
}

} // namespace troupe
