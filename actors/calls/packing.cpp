// A value is one letter for its kind and a 64-bit number, which bytes or further values may follow.
#include "troupe/remote_call.hpp"

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <c10/util/StringUtil.h>

#include <bit>
#include <cstring>

namespace troupe::detail {
namespace {

constexpr size_t most_packed_bytes = size_t{2} << 30U;
constexpr size_t mark_bytes = 1 + sizeof(uint64_t);

const char* kind_in_words(char kind) {
  switch (kind) {
  case '0':
    return "nothing";
  case 'b':
    return "a bool";
  case '+':
  case '-':
    return "an integer";
  case 'r':
    return "a floating-point number";
  case 's':
    return "text";
  case 't':
  case 'T':
    return "a tensor";
  default:
    return "a list, tuple or struct";
  }
}

template <class Number>
[[noreturn]] void out_of_range(Number value) {
  throw type_mismatch(c10::str(value, " does not fit the integer type that is wanted"));
}

} // namespace

void packer::make_room(size_t bytes) {
  if (bytes > most_packed_bytes - std::min(bytes_.size(), most_packed_bytes))
    throw std::length_error("the arguments of a call, or its result, can have 2 GiB at most");
}

void packer::mark(char kind, uint64_t number) {
  make_room(mark_bytes);
  bytes_ += kind;
  bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void packer::nothing() {
  mark('0', 0);
}

void packer::flag(bool value) {
  mark('b', value ? 1 : 0);
}

void packer::integer(int64_t value) {
  mark(value < 0 ? '-' : '+', static_cast<uint64_t>(value));
}

void packer::natural(uint64_t value) {
  mark('+', value);
}

void packer::real(double value) {
  mark('r', std::bit_cast<uint64_t>(value));
}

void packer::text(std::string_view value) {
  mark('s', value.size());
  make_room(value.size());
  bytes_ += value;
}

void packer::list(size_t count) {
  mark('l', count);
}

void packer::tensor(const at::Tensor& value) {
  if (!value.defined())
    return nothing();
  if (value.layout() != at::kStrided || value.is_quantized() || value.is_nested() ||
      value.is_meta())
    throw std::invalid_argument("only dense tensors that hold data can be sent");
  if (aside_ != nullptr) {
    aside_->push_back(value.detach().clone(at::MemoryFormat::Contiguous));
    return mark('T', 0);
  }
  make_room(value.nbytes());
  const at::NoGradGuard no_grad;
  const auto here = value.resolve_conj().resolve_neg().cpu().contiguous();
  mark('t', static_cast<uint64_t>(here.scalar_type()));
  pack(*this, here.sizes().vec());
  text({static_cast<const char*>(here.const_data_ptr()), here.nbytes()});
}

std::string_view unpacker::bytes(size_t count) {
  if (count > rest_.size())
    throw type_mismatch("a value is cut short");
  return std::exchange(rest_, rest_.substr(count)).substr(0, count);
}

uint64_t unpacker::expect(std::string_view kinds) {
  const auto mark = bytes(mark_bytes);
  if (kinds.find(mark[0]) == std::string_view::npos)
    throw type_mismatch(c10::str("it is ", kind_in_words(mark[0]), ", where ",
                                 kind_in_words(kinds[0]), " is wanted"));
  uint64_t number = 0;
  std::memcpy(&number, &mark[1], sizeof number);
  return number;
}

bool unpacker::nothing() {
  return rest_.starts_with('0') && expect("0") == 0;
}

bool unpacker::flag() {
  return expect("b") != 0;
}

int64_t unpacker::integer(int64_t least, int64_t most) {
  if (!rest_.starts_with('-'))
    return static_cast<int64_t>(natural(static_cast<uint64_t>(most)));
  const auto value = static_cast<int64_t>(expect("-"));
  if (value < least)
    out_of_range(value);
  return value;
}

uint64_t unpacker::natural(uint64_t most) {
  if (rest_.starts_with('-'))
    out_of_range(static_cast<int64_t>(expect("-")));
  const auto value = expect("+");
  if (value > most)
    out_of_range(value);
  return value;
}

double unpacker::real(long double most) {
  if (rest_.starts_with('+'))
    return static_cast<double>(expect("+"));
  if (rest_.starts_with('-'))
    return static_cast<double>(static_cast<int64_t>(expect("-")));
  const auto value = std::bit_cast<double>(expect("r"));
  if (std::isfinite(value) && std::abs(value) > most)
    throw type_mismatch(c10::str(value, " does not fit a float"));
  return value;
}

std::string_view unpacker::text() {
  return bytes(expect("s"));
}

size_t unpacker::list() {
  return expect("l");
}

void unpacker::list(size_t count) {
  if (const auto given = list(); given != count)
    throw type_mismatch(c10::str("it has ", given, " parts, where ", count, " are wanted"));
}

void unpacker::tensor(at::Tensor& value) {
  if (nothing())
    return value.reset();
  if (aside_ != nullptr && rest_.starts_with('T')) {
    expect("T");
    value = aside_->at(taken_++);
    return;
  }
  const auto type = static_cast<at::ScalarType>(expect("t"));
  std::vector<int64_t> shape;
  unpack(*this, shape);
  const auto data = text();
  value = at::empty(shape, type);
  if (value.nbytes() != data.size())
    throw type_mismatch("a tensor's data does not match its shape");
  if (!data.empty())
    std::memcpy(value.mutable_data_ptr(), data.data(), data.size());
}

} // namespace troupe::detail
