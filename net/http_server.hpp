#pragma once

#include "base/unique_fd.hpp"

#include <functional>
#include <memory>
#include <string>

namespace troupe {

struct http_request {
  std::string method;
  std::string target;
  std::string body; ///< 1 MB at most.
};

struct http_response {
  unsigned status = 200;
  std::string body;
  std::string content_type;
};

/// Answers HTTP from a thread of its own, one request a connection. A peer has 30 seconds.
class http_server {
public:
  using handler = std::function<http_response(const http_request&)>;

  /// A connection past `most_connections` closes the oldest.
  http_server(unique_fd listener, size_t most_connections, handler answer);
  ~http_server();

private:
  class impl;
  std::unique_ptr<impl> impl_;
};

} // namespace troupe
