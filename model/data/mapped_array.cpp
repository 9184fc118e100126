#include "model/data/mapped_array.hpp"

#include "base/errors.hpp"
#include "base/mapping.hpp"
#include "base/text.hpp"
#include "model/data/file_checksum.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <numeric>
#include <optional>
#include <stdexcept>

namespace troupe {

struct mapped_array::mapping {
  mapping(const char* path, const std::string& what) : fd(::open(path, O_RDONLY | O_CLOEXEC)) {
    if (!fd)
      throw_errno(what);
    size = static_cast<size_t>(stamp_of(fd.get()).size);
    if (size == 0)
      return;
    memory = map_file(fd.get(), size, what);
    start = memory.get();
    on_disk = ::fcntl(fd.get(), F_GET_SEALS) < 0;
    // Reading ahead of shuffled samples would only push others out of memory.
    if (on_disk)
      ::madvise(start, size, MADV_RANDOM);
  }

  unique_fd fd;
  std::shared_ptr<char> memory;
  char* start = nullptr;
  size_t size = 0;
  bool on_disk = false;
  mutable std::mutex checking;
  mutable std::optional<file_stamp> checked; ///< A later one, with which the content was the same.
};

mapped_array::mapped_array(const std::string& path, const std::string& name)
    : name_(printable(name)) {
  const auto what = "cannot map the decoded copy of " + name_;
  decoded_ = std::make_shared<mapping>(path.c_str(), what);
  if (decoded_->size >= array_header::elements_offset)
    std::memcpy(&header_, decoded_->start, sizeof header_);
  if (header_.version != array_header::current_version || header_.dimensions == 0)
    throw std::runtime_error(what + ": the agent and the worker are different versions of troupe");
  elements_ = decoded_->start + array_header::elements_offset;
  if (header_.source.path[0] == '\0')
    return;
  source_ = std::make_shared<mapping>(header_.source.path.data(), "cannot map " + name_);
  check_unchanged();
  elements_ = source_->start + header_.source.offset;
}

int64_t mapped_array::sample_size() const {
  const auto sizes = sample_shape();
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

std::vector<std::string> mapped_array::names() const {
  std::vector<std::string> names;
  const char* end = decoded_->start + decoded_->size;
  for (const char* at = end - header_.names_bytes; at < end; at += names.back().size() + 1)
    names.emplace_back(at);
  return names;
}

std::string mapped_array::identity() const {
  return fmt::format("{} values with CRC {:08x}", fmt::join(shape(), " x "), header_.checksum);
}

bool mapped_array::is_on_disk() const {
  return (source_ ? source_ : decoded_)->on_disk;
}

void mapped_array::prefetch(std::span<const int64_t> samples) const {
  const auto& file = source_ ? *source_ : *decoded_;
  if (!file.on_disk)
    return;
  static const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  const auto bytes = static_cast<size_t>(sample_size()) * size_of(type());
  for (const auto sample : samples) {
    const auto at =
        static_cast<size_t>(elements_ - file.start) + static_cast<size_t>(sample) * bytes;
    ::madvise(file.start + at - at % page, bytes + at % page, MADV_WILLNEED);
  }
}

void mapped_array::check_unchanged() const {
  if (!source_)
    return;
  const auto& [path, offset, first] = header_.source;
  const auto stamp = stamp_of(source_->fd.get());
  const std::lock_guard lock(source_->checking);
  if (stamp == source_->checked.value_or(first))
    return;
  // `touch` and some backups change only the time. Of a huge file the checksum cannot tell that.
  const bool comparable = stamp.size == first.size && stamp.size - offset <= max_checksummed_bytes;
  if (!comparable || file_checksum(byte_reader(path.data(), {}), offset, {}) != header_.checksum)
    throw input_error(name_ + ": this file was written to while the job was training on it; put "
                              "its old content back, and go on with --resume");
  source_->checked = stamp;
}

} // namespace troupe
