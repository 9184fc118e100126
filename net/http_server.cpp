#include "net/http_server.hpp"

#include "net/tcp.hpp"

#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include <list>
#include <thread>

namespace troupe {
namespace {

namespace http = boost::beast::http;
using boost::asio::ip::tcp;
using boost::system::error_code;

constexpr std::chrono::seconds request_patience{30};

} // namespace

class http_server::impl {
public:
  impl(unique_fd listener, size_t most_connections, handler answer)
      : answer_(std::move(answer)), most_connections_(most_connections),
        protocol_(local_endpoint(listener.get()).host.find(':') != std::string::npos ? tcp::v6()
                                                                                     : tcp::v4()) {
    acceptor_.assign(protocol_, listener.release());
    accept();
    thread_ = std::jthread([this] { loop_.run(); });
  }
  impl(const impl&) = delete;
  impl& operator=(const impl&) = delete;
  ~impl() { loop_.stop(); }

private:
  struct exchange {
    boost::beast::tcp_stream stream;
    boost::beast::flat_buffer buffer;
    http::request<http::string_body> request;
    http::response<http::string_body> response;
  };

  void accept() {
    for (;;) {
      auto peer = tcp_accept(acceptor_.native_handle());
      if (!peer)
        break;
      serve(std::move(peer));
    }
    if (errno == EAGAIN)
      return acceptor_.async_wait(tcp::acceptor::wait_read, [this](error_code) { accept(); });
    // Out of descriptors, say: trying again at once would spin.
    pause_.expires_after(std::chrono::milliseconds(50));
    pause_.async_wait([this](error_code) { accept(); });
  }

  void serve(unique_fd peer) {
    open_.remove_if([](const auto& each) { return each.expired(); });
    if (open_.size() >= most_connections_) {
      open_.front().lock()->stream.close();
      open_.pop_front();
    }
    tcp::socket socket(loop_);
    if (error_code error; socket.assign(protocol_, peer.get(), error))
      return;
    peer.release();
    const auto one =
        std::make_shared<exchange>(exchange{boost::beast::tcp_stream(std::move(socket))});
    open_.push_back(one);
    one->stream.expires_after(request_patience);
    http::async_read(one->stream, one->buffer, one->request, [this, one](error_code error, size_t) {
      if (!error)
        reply(one);
    });
  }

  void reply(const std::shared_ptr<exchange>& one) {
    auto& request = one->request;
    auto given = answer_({std::string(request.method_string()), std::string(request.target()),
                          std::move(request.body())});
    auto& response = one->response;
    response.result(given.status);
    if (!given.content_type.empty())
      response.set(http::field::content_type, given.content_type);
    response.body() = std::move(given.body);
    response.keep_alive(false);
    response.prepare_payload();
    if (request.method() == http::verb::head)
      response.body().clear();
    http::async_write(one->stream, response, [one](error_code, size_t) {});
  }

  handler answer_;
  size_t most_connections_;
  tcp protocol_;
  boost::asio::io_context loop_;
  tcp::acceptor acceptor_{loop_};
  boost::asio::steady_timer pause_{loop_};
  std::list<std::weak_ptr<exchange>> open_;
  std::jthread thread_;
};

http_server::http_server(unique_fd listener, size_t most_connections, handler answer)
    : impl_(std::make_unique<impl>(std::move(listener), most_connections, std::move(answer))) {}

http_server::~http_server() = default;

} // namespace troupe
