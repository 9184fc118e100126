#include "model/data/array_writer.hpp"

#include "config/errors.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>

namespace troupe {
namespace {

constexpr const char* writing = "cannot keep the decoded data in memory";

} // namespace

array_writer::array_writer() : fd_(::memfd_create("troupe-data", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  if (!fd_ || ::lseek(fd_.get(), array_header::elements_offset, SEEK_SET) < 0)
    throw_errno(writing);
}

void array_writer::append(std::string_view elements) {
  header_.checksum =
      ::crc32_z(header_.checksum, reinterpret_cast<const Bytef*>(elements.data()), elements.size());
  write_all(fd_.get(), elements, writing);
}

unique_fd array_writer::finish(element_type type, std::span<const int64_t> sizes) {
  invariant(sizes.size() <= max_array_dimensions, "a format checks its number of dimensions");
  header_.type = type;
  header_.dimensions = static_cast<uint32_t>(sizes.size());
  std::ranges::copy(sizes, header_.sizes.begin());
  if (::pwrite(fd_.get(), &header_, sizeof header_, 0) != sizeof header_ ||
      ::fcntl(fd_.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) !=
          0)
    throw_errno(writing);
  return std::move(fd_);
}

} // namespace troupe
