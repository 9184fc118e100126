#pragma once

#include <cstdint>
#include <string>

namespace troupe::s3 {

/// Where a bucket's requests go.
struct server_address {
  bool tls = true;
  std::string host;
  uint16_t port = 443;
  std::string authority;   ///< The host, and the port if one was given.
  std::string bucket_path; ///< Empty if the host's name has the bucket in it.
};

struct settings {
  server_address server;
  std::string region;
  std::string ca_bundle;
};

/// From the `AWS_*` variables, and then the profile. Throws `input_error`.
settings read_settings(const std::string& bucket);

} // namespace troupe::s3
