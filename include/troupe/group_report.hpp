#pragma once

#include "troupe/remote_call.hpp"

#include <map>

// What a group's workers tell their driver while a call runs.

namespace troupe {

using metric_map = std::map<std::string, double>;

/// A value from which a group can go on, of any type that a call can take. Copies share it.
class group_checkpoint {
public:
  /// Copies `value`. Throws `std::length_error` past 2 GiB.
  template <class Value>
  static group_checkpoint of(const Value& value) {
    detail::packer out;
    detail::pack(out, value);
    return group_checkpoint(std::make_shared<const std::string>(out.take()));
  }

  explicit group_checkpoint(std::shared_ptr<const std::string> packed)
      : bytes_(std::move(packed)) {}

  /// Its tensors are new, and on the CPU. Throws `std::invalid_argument` for another type.
  template <class Value>
  Value as() const {
    detail::unpacker in(*bytes_);
    Value value{};
    try {
      detail::unpack(in, value);
    } catch (const detail::type_mismatch& error) {
      throw std::invalid_argument(std::string("the checkpoint is of another type: ") +
                                  error.what());
    }
    return value;
  }

  const std::shared_ptr<const std::string>& packed() const { return bytes_; }

private:
  std::shared_ptr<const std::string> bytes_;
};

/// One call of `this_worker::report` or of `report_scalar`.
struct group_report {
  int rank = 0; ///< In its group.
  metric_map metrics;
  std::optional<group_checkpoint> checkpoint;
};

} // namespace troupe
