#include "actors/disk/tensorboard_file.hpp"

#include "base/text.hpp"

#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <fmt/format.h>
#include <protozero/pbf_writer.hpp>

#include <bit>
#include <chrono>
#include <fcntl.h>
#include <unistd.h>

namespace troupe {
namespace {

// The numbers of fields in TensorBoard's event.proto and summary.proto.
constexpr protozero::pbf_tag_type event_time = 1;
constexpr protozero::pbf_tag_type event_step = 2;
constexpr protozero::pbf_tag_type event_file_version = 3;
constexpr protozero::pbf_tag_type event_summary = 5;
constexpr protozero::pbf_tag_type event_session_log = 7;
constexpr protozero::pbf_tag_type summary_value = 1;
constexpr protozero::pbf_tag_type value_tag = 1;
constexpr protozero::pbf_tag_type value_number = 2;
constexpr protozero::pbf_tag_type session_status = 1;
constexpr int session_start = 1;

template <class Integer>
std::string little_endian(Integer number) {
  boost::endian::native_to_little_inplace(number);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string with_masked_crc(const std::string& bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> castagnoli;
  castagnoli.process_bytes(bytes.data(), bytes.size());
  const auto crc = static_cast<uint32_t>(castagnoli.checksum());
  return bytes + little_endian<uint32_t>(std::rotr(crc, 15) + 0xa282ead8U);
}

template <class Fill>
std::string event_record(double time, int64_t step, const Fill& fill) {
  std::string bytes;
  protozero::pbf_writer event(bytes);
  event.add_double(event_time, time);
  event.add_int64(event_step, step);
  fill(event);
  return with_masked_crc(little_endian<uint64_t>(bytes.size())) + with_masked_crc(bytes);
}

} // namespace

void tensorboard_file::add(double time, int64_t step, const std::vector<value>& values) {
  has_values_ = true;
  first_time_ = std::min(first_time_, time);
  pending_ += event_record(time, step, [&](protozero::pbf_writer& event) {
    protozero::pbf_writer summary(event, event_summary);
    for (const auto& each : values) {
      protozero::pbf_writer one(summary, summary_value);
      one.add_string(value_tag, printable(each.tag)); // Readers refuse bad UTF-8.
      one.add_float(value_number, static_cast<float>(each.number));
    }
  });
}

void tensorboard_file::rewind(double time, int64_t step) {
  pending_ += event_record(time, step + 1, [](protozero::pbf_writer& event) {
    protozero::pbf_writer(event, event_session_log).add_enum(session_status, session_start);
  });
}

void tensorboard_file::flush() {
  if (!std::exchange(has_values_, false))
    return;
  auto bytes = std::exchange(pending_, {});
  if (!file_)
    open();
  if (file_bytes_ == 0)
    bytes.insert(0, event_record(first_time_, 0, [](protozero::pbf_writer& event) {
                   event.add_string(event_file_version, "brain.Event:2");
                 }));
  try {
    write_all(file_.get(), bytes, "cannot write to " + folder_.string());
    file_bytes_ += std::ssize(bytes);
  } catch (const std::system_error&) {
    // A reader would stop for good at half a record.
    [[maybe_unused]] const int ignored = ::ftruncate(file_.get(), file_bytes_);
    throw;
  }
}

void tensorboard_file::open() {
  // Readers take a folder's files in the order of their names.
  const auto now = std::chrono::duration_cast<std::chrono::microseconds>(
      std::chrono::system_clock::now().time_since_epoch());
  const auto name = folder_ / fmt::format("events.out.tfevents.{}.{:06}.troupe",
                                          now.count() / 1'000'000, now.count() % 1'000'000);
  std::error_code ignored;
  std::filesystem::create_directory(folder_, ignored);
  file_ = unique_fd(::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666));
  if (!file_)
    throw_errno("cannot write to " + folder_.string());
}

} // namespace troupe
