#pragma once

#include "net/store/object_store.hpp"
#include "net/store/s3/http_client.hpp"
#include "net/store/s3/request_signer.hpp"

#include <functional>

namespace troupe::s3 {

struct request {
  std::string purpose; ///< For messages: "write s3://bucket/key".
  std::string_view method;
  std::string key; ///< Empty for the bucket itself.
  std::string query;
  std::string_view body;
};

/// Makes requests to one bucket, and tries them again while their failures may pass.
class client {
public:
  client(const std::string& bucket, const s3_limits& limits);

  /// Looks at each reply that is not to be tried again, and returns whether it is as wanted. It may
  /// throw `passing_failure`.
  using reply_taker = std::function<bool(reply&)>;

  /// Throws as the calls of an `object_store` do, unless `take` wants a reply.
  void perform(const request& asked, const std::stop_token& stop, const reply_taker& take);

private:
  std::shared_ptr<aws_http_message> make_message(const request& asked) const;
  std::string describe(const reply& received) const;

  s3_limits limits_;
  settings settings_;
  std::shared_ptr<aws_tls_ctx> tls_;
  request_signer signer_;
  http_client http_;
};

} // namespace troupe::s3
