#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Named objects below one place: a prefix in an S3 bucket, or a folder. Keys are relative to that
/// place, and use `/` between their parts. Several threads may call it at once.
///
/// What may pass is tried again for a while. A call throws `input_error` for what will not pass,
/// such as wrong credentials or a missing bucket, `interrupted` soon after `stop`, and otherwise
/// `std::runtime_error`. No message holds a secret.
class object_store {
public:
  virtual ~object_store() = default;

  /// The object is whole or as it was before, and durable once this returns.
  virtual void put(const std::string& key, std::string_view bytes,
                   const std::stop_token& stop = {}) = 0;

  /// Nothing if there is no such object.
  virtual std::optional<std::string> get(const std::string& key,
                                         const std::stop_token& stop = {}) = 0;

  /// The keys of all objects that begin with `prefix`, in order.
  virtual std::vector<std::string> list(const std::string& prefix,
                                        const std::stop_token& stop = {}) = 0;

  /// It is no error if some are gone already.
  virtual void remove(const std::vector<std::string>& keys, const std::stop_token& stop = {}) = 0;
};

/// What bounds the calls of an S3 store.
struct s3_limits {
  /// How long a request is tried again, from its first failure.
  std::chrono::milliseconds retry_time{30'000};
  /// How long one try may go without sending or receiving a byte.
  std::chrono::milliseconds silence{20'000};
  /// How many keys one request lists or removes. S3 allows no more.
  size_t page_keys = 1000;
};

/// `place` is `s3://bucket/prefix` or an absolute path. It makes no request. Throws `input_error`.
std::shared_ptr<object_store> open_object_store(const std::string& place,
                                                const s3_limits& limits = {});

} // namespace troupe
