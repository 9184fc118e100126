#pragma once

#include "net/store/s3/aws_runtime.hpp"

#include <aws/auth/credentials.h>
#include <aws/http/request_response.h>

#include <chrono>
#include <mutex>
#include <stop_token>

namespace troupe::s3 {

/// Signs requests with the credentials of AWS's usual chain.
class request_signer {
public:
  request_signer(std::string region, std::shared_ptr<aws_tls_ctx> tls);

  /// Throws `input_error` if there have never been credentials, and else `passing_failure`.
  void sign(aws_http_message& message, std::string_view body_sha256_hex,
            std::chrono::milliseconds silence, const std::stop_token& stop);

  /// Has the next request look for credentials anew.
  void forget_credentials();

  /// `text` without the credentials that were last used.
  std::string without_secrets(std::string text) const;

private:
  std::shared_ptr<aws_credentials_provider> provider();
  std::shared_ptr<aws_credentials> find_credentials(std::chrono::milliseconds silence,
                                                    const std::stop_token& stop);

  std::string region_;
  std::shared_ptr<aws_tls_ctx> tls_;
  mutable std::mutex mutex_;
  std::shared_ptr<aws_credentials_provider> provider_;
  std::shared_ptr<aws_credentials> last_used_;
};

} // namespace troupe::s3
