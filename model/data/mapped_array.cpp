#include "model/data/mapped_array.hpp"

#include "config/text.hpp"
#include "net/unique_fd.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <functional>
#include <numeric>
#include <stdexcept>

namespace troupe {

mapped_array::mapped_array(const std::string& path, const std::string& name)
    : name_(printable(name)) {
  const auto what = "cannot map the decoded copy of " + name_;
  const unique_fd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status = {};
  if (!fd || ::fstat(fd.get(), &status) != 0)
    throw_errno(what);
  const auto size = static_cast<size_t>(status.st_size);
  // Before Linux 6.7 a write-sealed file refuses MAP_SHARED. Pages never written are shared anyway.
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd.get(), 0);
  if (start == MAP_FAILED)
    throw_errno(what);
  header_.reset(static_cast<const array_header*>(start),
                [start, size](const array_header*) { ::munmap(start, size); });
  if (size < array_header::elements_offset || header_->format != array_header::current_format)
    throw std::runtime_error(what + ": the agent and the worker are different versions of troupe");
}

int64_t mapped_array::sample_size() const {
  const auto shape = sample_shape();
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string mapped_array::identity() const {
  return fmt::format("{} values with CRC {:08x}",
                     fmt::join(std::span(header_->sizes).first(header_->dimensions), " x "),
                     header_->checksum);
}

} // namespace troupe
