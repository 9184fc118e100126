#include "bin/launch/horovod_store.hpp"

#include "net/tcp.hpp"

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include <set>
#include <thread>

namespace troupe {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

/// Beast refuses a single value of more than 1 MB.
constexpr size_t most_stored_bytes = size_t{256} << 20U;
constexpr std::chrono::seconds request_patience{30};

class horovod_store {
public:
  horovod_store(unique_fd listener, std::map<std::string, int> members)
      : members_(std::move(members)) {
    const bool is_v6 = local_endpoint(listener.get()).host.find(':') != std::string::npos;
    acceptor_.assign(is_v6 ? tcp::v6() : tcp::v4(), listener.release());
    accept();
    thread_ = std::jthread([this] { loop_.run(); });
  }
  horovod_store(const horovod_store&) = delete;
  horovod_store& operator=(const horovod_store&) = delete;
  ~horovod_store() { loop_.stop(); }

private:
  struct scope {
    std::map<std::string, std::string> values;
    std::set<std::string> done;
  };

  /// A connection carries one request.
  struct exchange {
    boost::beast::tcp_stream stream;
    boost::beast::flat_buffer buffer;
    http::request<http::string_body> request;
    http::response<http::string_body> response;
  };

  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket peer) {
      if (!error)
        serve(std::make_shared<exchange>(exchange{boost::beast::tcp_stream(std::move(peer))}));
      accept();
    });
  }

  void serve(const std::shared_ptr<exchange>& one) {
    one->stream.expires_after(request_patience);
    http::async_read(one->stream, one->buffer, one->request, [this, one](error_code error, size_t) {
      if (error)
        return;
      one->response.result(answer(one->request, one->response.body()));
      one->response.keep_alive(false);
      one->response.prepare_payload();
      http::async_write(one->stream, one->response, [one](error_code, size_t) {});
    });
  }

  http::status answer(const http::request<http::string_body>& request, std::string& body) {
    const std::string path(request.target());
    const auto slash = path.find('/', 1);
    if (!path.starts_with('/') || slash == std::string::npos)
      return http::status::bad_request;
    const auto name = path.substr(1, slash - 1);
    const auto key = path.substr(slash + 1);
    if (request.method() == http::verb::put) {
      stored_bytes_ += path.size() + request.body().size() + sizeof(scope);
      if (stored_bytes_ > most_stored_bytes)
        return http::status::insufficient_storage;
      scopes_[name].values[key] = request.body();
      return http::status::ok;
    }
    const auto found = scopes_.find(name);
    if (request.method() == http::verb::delete_) {
      if (found != scopes_.end() && finish(name, found->second, key))
        scopes_.erase(found);
      return http::status::ok;
    }
    if (request.method() != http::verb::get)
      return http::status::method_not_allowed;
    if (found == scopes_.end() || !found->second.values.contains(key))
      return http::status::not_found;
    body = found->second.values.at(key);
    return http::status::ok;
  }

  /// Returns whether the scope is of no more use.
  bool finish(const std::string& name, scope& own, const std::string& key) const {
    if (!members_.contains(name))
      return own.values.erase(key) > 0 && own.values.empty();
    own.done.insert(key);
    return std::ssize(own.done) == members_.at(name);
  }

  std::map<std::string, int> members_;
  std::map<std::string, scope> scopes_;
  size_t stored_bytes_ = 0; ///< All that was ever put.
  asio::io_context loop_;
  tcp::acceptor acceptor_{loop_};
  std::jthread thread_;
};

} // namespace

std::shared_ptr<void> serve_horovod_store(unique_fd listener, std::map<std::string, int> members) {
  return std::make_shared<horovod_store>(std::move(listener), std::move(members));
}

} // namespace troupe
