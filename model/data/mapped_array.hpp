#pragma once

#include "model/data/array_header.hpp"

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace troupe {

/// A decoded file, mapped read-only. Copies share the mapping.
class mapped_array {
public:
  /// `path` opens the result of `decode_data_file`; `name` is the user's file, for messages.
  mapped_array(const std::string& path, const std::string& name);

  /// The user's file, safe to print.
  const std::string& name() const { return name_; }
  element_type type() const { return header_->type; }
  int64_t samples() const { return header_->sizes[0]; }

  /// The sizes of one sample; none if it is one number.
  std::span<const int64_t> sample_shape() const {
    return std::span(header_->sizes).subspan(1, header_->dimensions - 1);
  }

  /// The number of elements in one sample.
  int64_t sample_size() const;

  /// Equal for two files with the same content, however each was stored.
  std::string identity() const;

  /// Calls `use` with a typed pointer to the elements.
  template <class Function>
  void visit(const Function& use) const {
    switch (type()) {
    case element_type::u8:
      return use(elements<uint8_t>());
    case element_type::i8:
      return use(elements<int8_t>());
    case element_type::i16:
      return use(elements<int16_t>());
    case element_type::i32:
      return use(elements<int32_t>());
    case element_type::f32:
      return use(elements<float>());
    case element_type::f64:
      return use(elements<double>());
    }
  }

private:
  template <class T>
  const T* elements() const {
    const auto* start = reinterpret_cast<const char*>(header_.get());
    return reinterpret_cast<const T*>(start + array_header::elements_offset);
  }

  std::string name_;
  std::shared_ptr<const array_header> header_;
};

} // namespace troupe
