#pragma once

#include "model/data/array_header.hpp"

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace troupe {

/// A decoded file, mapped read-only. Copies share the mapping.
class mapped_array {
public:
  /// `path` opens the result of `decode_data_file`; `name` is the user's file, for messages.
  mapped_array(const std::string& path, const std::string& name);

  /// The user's file, safe to print.
  const std::string& name() const { return name_; }
  file_format format() const { return header_.format; }
  element_type type() const { return header_.type; }
  int64_t samples() const { return header_.sizes[0]; }

  /// The sizes of all dimensions, the first of which counts samples.
  std::span<const int64_t> shape() const { return {header_.sizes.data(), header_.dimensions}; }

  /// The sizes of one sample; none if it is one number.
  std::span<const int64_t> sample_shape() const { return shape().subspan(1); }

  /// The number of elements in one sample.
  int64_t sample_size() const;

  /// Row-major, aligned, and in this machine's byte order.
  const char* elements() const { return elements_; }

  /// The element at `index`, counting through all dimensions.
  double value(int64_t index) const {
    return element_value(type(), elements_ + static_cast<size_t>(index) * size_of(type()));
  }

  /// Only a table has any. Its features: their columns as JSON, then remarks for the user. Its
  /// labels: their column's name, then the names of the classes.
  std::vector<std::string> names() const;

  /// Of a file that was decoded as labels.
  const label_summary& summary() const { return header_.labels; }

  /// Equal for two files with the same content, however each was stored.
  std::string identity() const;

  /// Whether reading a sample may have to wait for a disk.
  bool is_on_disk() const;

  /// Has the disk fetch all of `samples` at once, rather than page by page as they are touched.
  void prefetch(std::span<const int64_t> samples) const;

  /// Throws `input_error` if the elements are in the user's file, and that has changed.
  /// What was read before a call that returns is the data that the job started with.
  void check_unchanged() const;

private:
  struct mapping;

  std::string name_;
  array_header header_;
  std::shared_ptr<const mapping> decoded_;
  std::shared_ptr<const mapping> source_; ///< Null if the elements are in `decoded_`.
  const char* elements_ = nullptr;
};

} // namespace troupe
