#include "model/data/array_writer.hpp"

#include "base/errors.hpp"
#include "base/file_bytes.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>

namespace troupe {

array_writer::array_writer(const byte_reader& origin, file_format format, element_type type,
                           const decode_options& options)
    : origin_(origin), disk_from_bytes_(options.disk_from_bytes),
      file_{.array = unique_fd(::memfd_create("troupe-data", MFD_CLOEXEC | MFD_ALLOW_SEALING))},
      header_{.format = format, .type = type, .labels = {.least = HUGE_VAL, .most = -HUGE_VAL}},
      failure_(origin.name() + ": cannot keep the decoded data in memory"),
      seen_(options.labels ? max_classes : 0) {
  if (!file_.array)
    throw_errno(failure_);
  write_all(file_.array.get(), std::string(array_header::elements_offset, '\0'), failure_);
}

void array_writer::append(std::string_view elements) {
  if (elements.empty())
    return;
  if (bytes_ + elements.size() > max_converted_bytes)
    origin_.fail(fmt::format("this unpacks or converts to more than the limit of {} GiB; a larger "
                             "file must be an unpacked .npy or token file",
                             max_converted_bytes >> 30));
  // The agent does this, and all its node's workers would die with it.
  constexpr uint64_t look_every = uint64_t{8} << 20U;
  const auto grown = bytes_ + elements.size();
  if (!on_disk_ &&
      (grown >= disk_from_bytes_ || (grown / look_every != bytes_ / look_every &&
                                     grown > static_cast<uint64_t>(available_memory()) / 4)))
    move_to_disk();
  if (!seen_.empty())
    summarize(elements);
  header_.checksum = static_cast<uint32_t>(::crc32_z(
      header_.checksum, reinterpret_cast<const Bytef*>(elements.data()), elements.size()));
  write_all(file_.array.get(), elements, failure_);
  bytes_ += elements.size();
}

void array_writer::refer(uint64_t offset, uint32_t checksum) {
  file_.source = unique_fd(::fcntl(origin_.descriptor(), F_DUPFD_CLOEXEC, 0));
  if (!file_.source)
    throw_errno(failure_);
  header_.checksum = checksum;
  header_.source = {.offset = offset, .stamp = origin_.stamp()};
  fmt::format_to(header_.source.path.data(), "/proc/{}/fd/{}", ::getpid(), file_.source.get());
}

decoded_file array_writer::finish(std::span<const int64_t> sizes,
                                  std::span<const std::string> names) {
  invariant(sizes.size() <= max_array_dimensions, "a format checks its number of dimensions");
  origin_.check_unchanged();
  header_.dimensions = static_cast<uint32_t>(sizes.size());
  std::ranges::copy(sizes, header_.sizes.begin());
  std::string listed;
  for (const auto& name : names)
    listed.append(name).push_back('\0');
  header_.names_bytes = listed.size();
  const int fd = file_.array.get();
  write_all(fd, listed, failure_);
  constexpr int seals = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL;
  if (::pwrite(fd, &header_, sizeof header_, 0) != sizeof header_ ||
      (!on_disk_ && ::fcntl(fd, F_ADD_SEALS, seals) != 0))
    throw_errno(failure_);
  return std::move(file_);
}

void array_writer::summarize(std::string_view labels) {
  auto& summary = header_.labels;
  for (size_t at = 0; at < labels.size(); at += size_of(header_.type)) {
    const double label = element_value(header_.type, &labels[at]);
    summary.least = std::min(summary.least, label);
    summary.most = std::max(summary.most, label);
    if (!std::isfinite(label) || label != std::floor(label)) {
      summary.whole = false;
    } else if (label >= 0 && label < max_classes && !seen_[static_cast<size_t>(label)]) {
      seen_[static_cast<size_t>(label)] = true;
      ++summary.distinct;
    }
  }
}

void array_writer::move_to_disk() {
  failure_ = fmt::format("{}: cannot write its decoded copy in {} (TMPDIR names another folder)",
                         origin_.name(), printable(scratch_folder()));
  auto disk = make_scratch_file(failure_);
  const auto end = static_cast<off_t>(array_header::elements_offset + bytes_);
  for (off_t at = 0; at < end;)
    if (::sendfile(disk.get(), file_.array.get(), &at, static_cast<size_t>(end - at)) <= 0 &&
        errno != EINTR)
      throw_errno(failure_);
  file_.array = std::move(disk);
  on_disk_ = true;
}

} // namespace troupe
