#pragma once

#include "net/store/s3/aws_runtime.hpp"
#include "net/store/s3/pending.hpp"
#include "net/store/s3/s3_reply.hpp"
#include "net/store/s3/s3_settings.hpp"

#include <aws/http/connection_manager.h>
#include <aws/http/request_response.h>

namespace troupe::s3 {

struct connection_pool;

/// Connections to one server, for several threads. It is used in place of aws-c-s3, which copies
/// each body before it sends it.
class http_client {
public:
  http_client(const server_address& server, aws_tls_ctx& tls);
  http_client(const http_client&) = delete;
  http_client& operator=(const http_client&) = delete;
  ~http_client();

  /// One try. `body` is not copied, nor read after this ends. Throws `passing_failure` if no whole
  /// reply comes, and `interrupted`.
  reply send(std::shared_ptr<aws_http_message> message, std::string_view body,
             std::chrono::milliseconds silence, const std::stop_token& stop) const;

private:
  std::shared_ptr<connection_pool> pool_;
  aws_http_connection_manager* connections_ = nullptr;
};

} // namespace troupe::s3
