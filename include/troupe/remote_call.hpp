#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <ranges>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

// How arguments and results travel between a driver and its workers. These types can:
//
//   bool, numbers, enums, text, paths and dense tensors;
//   optionals, pairs, tuples, arrays, vectors, sets and maps of them;
//   a struct with `static auto fields(auto& self) { return std::tie(self.a, self.b); }`.

namespace at {
class Tensor; // NOLINT(readability-identifier-naming)
}

namespace troupe {
namespace detail {

/// A value is not of the type that its receiver wants.
class type_mismatch : public std::invalid_argument {
public:
  using std::invalid_argument::invalid_argument;
};

/// Writes values, each behind a mark of its kind. Throws `std::length_error` past 2 GiB.
class packer {
public:
  packer() = default;
  /// Puts copies of the tensors in `aside`, on their devices, and not among the bytes.
  explicit packer(std::vector<at::Tensor>& aside) : aside_(&aside) {}

  void nothing();
  void flag(bool value);
  void integer(int64_t value);
  void natural(uint64_t value);
  void real(double value);
  void text(std::string_view value);
  void tensor(const at::Tensor& value);
  void list(size_t count);

  std::string take() { return std::move(bytes_); }

private:
  void make_room(size_t bytes);
  void mark(char kind, uint64_t number);

  std::string bytes_;
  std::vector<at::Tensor>* aside_ = nullptr;
};

/// Reads what a `packer` wrote. Throws `type_mismatch`.
class unpacker {
public:
  explicit unpacker(std::string_view bytes) : rest_(bytes) {}
  unpacker(std::string_view bytes, const std::vector<at::Tensor>& aside)
      : rest_(bytes), aside_(&aside) {}

  /// Reads on only if nothing comes next.
  bool nothing();
  bool flag();
  int64_t integer(int64_t least, int64_t most);
  uint64_t natural(uint64_t most);
  double real(long double most);
  std::string_view text();
  void tensor(at::Tensor& value);
  size_t list();
  void list(size_t count);

private:
  uint64_t expect(std::string_view kinds);
  std::string_view bytes(size_t count);

  std::string_view rest_;
  const std::vector<at::Tensor>* aside_ = nullptr;
  size_t taken_ = 0; ///< Of `aside_`.
};

template <class T>
concept optional_value = std::same_as<T, std::optional<typename T::value_type>>;
template <class T>
concept tuple_value = requires { std::tuple_size<T>::value; };
template <class T>
concept struct_value = requires(T& value) { T::fields(value); };

template <class T>
void pack(packer& out, const T& value) {
  if constexpr (std::same_as<T, at::Tensor>) {
    out.tensor(value);
  } else if constexpr (std::same_as<T, bool>) {
    out.flag(value);
  } else if constexpr (std::is_enum_v<T>) {
    pack(out, static_cast<std::underlying_type_t<T>>(value));
  } else if constexpr (std::signed_integral<T>) {
    out.integer(value);
  } else if constexpr (std::unsigned_integral<T>) {
    out.natural(value);
  } else if constexpr (std::floating_point<T>) {
    out.real(static_cast<double>(value));
  } else if constexpr (std::convertible_to<const T&, std::string_view>) {
    out.text(value);
  } else if constexpr (std::same_as<T, std::filesystem::path>) {
    out.text(value.native());
  } else if constexpr (std::same_as<T, std::nullopt_t>) {
    out.nothing();
  } else if constexpr (optional_value<T>) {
    value ? pack(out, *value) : out.nothing();
  } else if constexpr (struct_value<T>) {
    pack(out, T::fields(value));
  } else if constexpr (tuple_value<T>) {
    out.list(std::tuple_size_v<T>);
    std::apply([&](const auto&... parts) { (pack(out, parts), ...); }, value);
  } else {
    static_assert(std::ranges::sized_range<T>,
                  "troupe cannot send this type; troupe/remote_call.hpp lists those that it can");
    out.list(std::ranges::size(value));
    for (const std::ranges::range_value_t<T>& element : value)
      pack(out, element);
  }
}

template <class T>
void unpack(unpacker& in, T& value) {
  using limits = std::numeric_limits<T>;
  if constexpr (std::same_as<T, at::Tensor>) {
    in.tensor(value);
  } else if constexpr (std::same_as<T, bool>) {
    value = in.flag();
  } else if constexpr (std::is_enum_v<T>) {
    std::underlying_type_t<T> number{};
    unpack(in, number);
    value = static_cast<T>(number);
  } else if constexpr (std::signed_integral<T>) {
    value = static_cast<T>(in.integer(limits::min(), limits::max()));
  } else if constexpr (std::unsigned_integral<T>) {
    value = static_cast<T>(in.natural(limits::max()));
  } else if constexpr (std::floating_point<T>) {
    value = static_cast<T>(in.real(limits::max()));
  } else if constexpr (std::same_as<T, std::string> || std::same_as<T, std::filesystem::path>) {
    value = in.text();
  } else if constexpr (optional_value<T>) {
    in.nothing() ? value.reset() : unpack(in, value.emplace());
  } else if constexpr (struct_value<T>) {
    auto fields = T::fields(value);
    unpack(in, fields);
  } else if constexpr (tuple_value<T>) {
    in.list(std::tuple_size_v<T>);
    std::apply([&](auto&... parts) { (unpack(in, parts), ...); }, value);
  } else {
    static_assert(
        requires { value.clear(); },
        "troupe cannot receive this type; troupe/remote_call.hpp lists those that it can");
    value.clear();
    for (size_t left = in.list(); left > 0; --left) {
      auto element = [] {
        if constexpr (requires { typename T::mapped_type; })
          return std::pair<typename T::key_type, typename T::mapped_type>();
        else
          return typename T::value_type();
      }();
      unpack(in, element);
      value.insert(value.end(), std::move(element));
    }
  }
}

} // namespace detail

/// The name of a registered function, method or class, with a copy of its arguments.
class remote_call {
public:
  template <class... Arguments>
  explicit remote_call(std::string name, const Arguments&... arguments) : name_(std::move(name)) {
    detail::packer out;
    out.text(name_);
    out.list(sizeof...(arguments));
    (detail::pack(out, arguments), ...);
    bytes_ = std::make_shared<const std::string>(out.take());
  }

  const std::string& name() const { return name_; }
  const std::shared_ptr<const std::string>& packed() const { return bytes_; }

private:
  std::string name_;
  std::shared_ptr<const std::string> bytes_;
};

/// A worker's place in a group or a process group.
struct worker_ranks {
  int rank = -1;
  int world_size = 0;
  int node_rank = -1;
  int local_rank = -1;
  int local_world_size = 0;

  bool operator==(const worker_ranks&) const = default;

  static auto fields(auto& self) {
    return std::tie(self.rank, self.world_size, self.node_rank, self.local_rank,
                    self.local_world_size);
  }
};

} // namespace troupe
