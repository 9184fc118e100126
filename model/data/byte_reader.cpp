#include "model/data/byte_reader.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

namespace troupe {
namespace {

constexpr std::array<unsigned char, 3> gzip_magic = {0x1f, 0x8b, 0x08};
constexpr size_t head_bytes = size_t{64} << 10;
constexpr size_t packed_chunk_bytes = size_t{128} << 10;
constexpr uint64_t best_deflate_ratio = 1032;
constexpr const char* changed_while_read =
    "the file changed while it was being read; start again once it is complete";

std::string errno_text() {
  return std::generic_category().message(errno);
}

} // namespace

void byte_reader::end_inflation::operator()(z_stream_s* stream) const {
  ::inflateEnd(stream);
  delete stream;
}

byte_reader::byte_reader(const std::filesystem::path& file, std::stop_token stop)
    : name_(printable(file.string())), stop_(std::move(stop)) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  fd_ = unique_fd(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (!fd_ || ::fstat(fd_.get(), &status) != 0)
    fail("cannot open this data file: " + errno_text());
  if (S_ISDIR(status.st_mode))
    fail("this is a folder; name a data file in it");
  if (!S_ISREG(status.st_mode))
    fail("this is a pipe or a device; save the data to a file");
  stamp_ = stamp_of(fd_.get());

  std::array<unsigned char, 3> magic = {};
  if (::pread(fd_.get(), magic.data(), magic.size(), 0) == 3 && magic == gzip_magic) {
    gzip_.reset(new z_stream{});
    constexpr int gzip_wrapper = 16;
    if (inflateInit2(gzip_.get(), MAX_WBITS + gzip_wrapper) != Z_OK)
      throw std::bad_alloc();
    packed_.resize(packed_chunk_bytes);
  }
  rewind();
}

byte_reader::~byte_reader() = default;

void byte_reader::rewind() {
  stored_position_ = position_ = 0;
  if (gzip_) {
    ::inflateReset(gzip_.get());
    gzip_->avail_in = 0;
    between_members_ = false;
  }
  head_.resize(head_bytes);
  head_.resize(read_content(head_));
}

size_t byte_reader::read(std::span<char> out) {
  size_t done = position_ < head_.size() ? head_.copy(out.data(), out.size(), position_) : 0;
  done += read_content(out.subspan(done));
  position_ += done;
  return done;
}

void byte_reader::read_at(uint64_t offset, std::span<char> out) const {
  while (!out.empty()) {
    check_stop();
    const auto count = ::pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count == 0)
      fail(changed_while_read);
    if (count < 0 && errno != EINTR)
      fail("cannot read this data file: " + errno_text());
    const auto done = static_cast<size_t>(std::max<ssize_t>(count, 0));
    offset += done;
    out = out.subspan(done);
  }
}

uint64_t byte_reader::size_bound() const {
  const auto stored = static_cast<uint64_t>(stamp_.size);
  return gzip_ ? std::min(stored, max_mapped_bytes) * best_deflate_ratio : stored;
}

void byte_reader::check_unchanged() const {
  if (stamp_of(fd_.get()) != stamp_)
    fail(changed_while_read);
}

void byte_reader::check_stop() const {
  if (stop_.stop_requested())
    fail("reading was cancelled");
}

void byte_reader::fail(const std::string& problem) const {
  throw input_error(name_ + ": " + problem);
}

size_t byte_reader::read_content(std::span<char> out) {
  size_t done = 0;
  while (done < out.size()) {
    const auto rest = out.subspan(done);
    const auto count = gzip_ ? read_unpacked(rest) : read_stored(rest);
    if (count == 0)
      break;
    done += count;
  }
  return done;
}

size_t byte_reader::read_stored(std::span<char> out) {
  const auto left = static_cast<uint64_t>(stamp_.size) - stored_position_;
  const auto part = out.first(std::min<uint64_t>(out.size(), left));
  read_at(stored_position_, part);
  stored_position_ += part.size();
  return part.size();
}

size_t byte_reader::read_unpacked(std::span<char> out) {
  auto& stream = *gzip_;
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  while (stream.avail_out == out.size()) {
    if (stream.avail_in == 0) {
      stream.next_in = reinterpret_cast<Bytef*>(packed_.data());
      stream.avail_in = static_cast<uInt>(read_stored(packed_));
      if (stream.avail_in == 0 && between_members_)
        return 0;
    }
    if (std::exchange(between_members_, false)) {
      if (*stream.next_in != gzip_magic[0])
        fail("stray bytes follow the gzip data; fetch or pack the file again");
      ::inflateReset(&stream);
    }
    const int result = ::inflate(&stream, Z_NO_FLUSH);
    if (result == Z_STREAM_END)
      between_members_ = true;
    else if (result == Z_BUF_ERROR)
      fail("the gzip data is truncated; fetch or pack the file again");
    else if (result != Z_OK)
      fail(std::string("the gzip data is corrupt (") +
           (stream.msg != nullptr ? stream.msg : ::zError(result)) +
           "); fetch or pack the file again");
  }
  return out.size() - stream.avail_out;
}

} // namespace troupe
