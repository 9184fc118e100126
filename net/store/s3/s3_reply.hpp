#pragma once

#include <optional>
#include <string>
#include <vector>

// What S3's replies say.

namespace troupe::s3 {

struct reply {
  int status = 0;
  std::string body;
  std::string bucket_region;
};

struct server_error {
  std::string code;
  std::string message;
};

/// Nothing unless the status is a failure and the body is one of S3's errors.
std::optional<server_error> error_of(const reply& received);

struct listed_page {
  std::vector<std::string> keys;
  std::string next_token; ///< Empty on the last page.
};

/// Throws `passing_failure` if `body` is not a whole page.
listed_page read_listed_page(const std::string& body);

/// The keys that a reply to DeleteObjects confirms.
std::vector<std::string> read_removed_keys(const std::string& body);

/// The body of that request.
std::string write_removal(const std::vector<std::string>& keys);

} // namespace troupe::s3
