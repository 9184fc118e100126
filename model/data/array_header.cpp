#include "model/data/array_header.hpp"

#include "base/unique_fd.hpp"

#include <sys/stat.h>

#include <cmath>
#include <cstring>

namespace troupe {
namespace {

template <class T>
double load_as(const char* bytes) {
  T value = 0;
  std::memcpy(&value, bytes, sizeof value);
  return static_cast<double>(value);
}

double half_value(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  const double sign = (bits >> 15) != 0 ? -1 : 1;
  if (exponent == 31)
    return fraction == 0 ? sign * HUGE_VAL : std::nan("");
  return sign *
         (exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25));
}

} // namespace

double element_value(element_type type, const char* bytes) {
  switch (type) {
  case element_type::u8:
    return load_as<uint8_t>(bytes);
  case element_type::i8:
    return load_as<int8_t>(bytes);
  case element_type::u16:
    return load_as<uint16_t>(bytes);
  case element_type::i16:
    return load_as<int16_t>(bytes);
  case element_type::u32:
    return load_as<uint32_t>(bytes);
  case element_type::i32:
    return load_as<int32_t>(bytes);
  case element_type::u64:
    return load_as<uint64_t>(bytes);
  case element_type::i64:
    return load_as<int64_t>(bytes);
  case element_type::f16:
    return half_value(static_cast<uint16_t>(load_as<uint16_t>(bytes)));
  case element_type::f32:
    return load_as<float>(bytes);
  case element_type::f64:
    return load_as<double>(bytes);
  case element_type::boolean:
    break;
  }
  return *bytes != 0 ? 1 : 0;
}

file_stamp stamp_of(int fd) {
  struct stat status = {};
  if (::fstat(fd, &status) != 0)
    throw_errno("cannot look at a data file");
  // Unsigned, since a file may claim any date.
  const auto written = static_cast<uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 +
                       static_cast<uint64_t>(status.st_mtim.tv_nsec);
  return {status.st_size, static_cast<int64_t>(written)};
}

} // namespace troupe
