#include "net/store/s3/http_client.hpp"

#include "base/scope_exit.hpp"
#include "base/text.hpp"

#include <aws/http/connection.h>
#include <aws/io/socket.h>
#include <aws/io/stream.h>

namespace troupe::s3 {

/// One request and its reply. The caller may leave at any time, and the I/O thread ends it.
struct exchange : pending {
  aws_http_connection_manager* connections = nullptr;
  aws_input_stream body_stream{};
  std::shared_ptr<aws_http_message> message; ///< It refers to `body_stream`.
  std::string_view unsent;
  aws_http_connection* connection = nullptr; ///< While it is this exchange's alone.
  bool connected = false;
  bool abandoned = false;
  reply received;
  int error = 0;
};

namespace {

exchange& exchange_of(void* lent) {
  return **static_cast<std::shared_ptr<exchange>*>(lent);
}

int read_body(aws_input_stream* stream, aws_byte_buf* out) {
  auto& call = *static_cast<exchange*>(stream->impl);
  const std::lock_guard lock(call.mutex);
  if (call.abandoned)
    return aws_raise_error(AWS_IO_STREAM_READ_FAILED);
  auto rest = cursor_of(call.unsent);
  aws_byte_buf_write_to_capacity(out, &rest);
  call.unsent = view_of(rest);
  call.last_progress = pending::clock::now();
  return AWS_OP_SUCCESS;
}

int get_body_status(aws_input_stream* stream, aws_stream_status* status) {
  auto& call = *static_cast<exchange*>(stream->impl);
  const std::lock_guard lock(call.mutex);
  *status = {.is_end_of_stream = call.unsent.empty(), .is_valid = true};
  return AWS_OP_SUCCESS;
}

constexpr aws_input_stream_vtable body_functions{
    .seek = [](aws_input_stream*, int64_t,
               aws_stream_seek_basis) { return aws_raise_error(AWS_IO_STREAM_SEEK_UNSUPPORTED); },
    .read = read_body,
    .get_status = get_body_status,
    .get_length = [](aws_input_stream*,
                     int64_t*) { return aws_raise_error(AWS_IO_STREAM_GET_LENGTH_UNSUPPORTED); },
    .acquire = [](aws_input_stream*) {},
    .release = [](aws_input_stream*) {}};

/// Runs a callback's work on the reply. No exception may pass through the libraries.
template <class Work>
int receive(void* lent, const Work& work) {
  auto& call = exchange_of(lent);
  const std::lock_guard lock(call.mutex);
  call.last_progress = pending::clock::now();
  try {
    work(call.received);
    return AWS_OP_SUCCESS;
  } catch (const std::exception&) {
    return aws_raise_error(AWS_ERROR_OOM);
  }
}

int on_headers(aws_http_stream* /*stream*/, aws_http_header_block /*block*/,
               const aws_http_header* headers, size_t count, void* lent) {
  return receive(lent, [&](reply& received) {
    for (const auto& header : std::span(headers, count)) {
      uint64_t bytes = 0;
      if (aws_byte_cursor_eq_c_str_ignore_case(&header.name, "x-amz-bucket-region"))
        received.bucket_region = view_of(header.value);
      else if (aws_byte_cursor_eq_c_str_ignore_case(&header.name, "content-length") &&
               aws_byte_cursor_utf8_parse_u64(header.value, &bytes) == 0)
        received.body.reserve(bytes);
    }
  });
}

int on_headers_done(aws_http_stream* stream, aws_http_header_block /*block*/, void* lent) {
  return receive(lent, [&](reply& received) {
    aws_http_stream_get_incoming_response_status(stream, &received.status);
  });
}

int on_body(aws_http_stream* /*stream*/, const aws_byte_cursor* data, void* lent) {
  return receive(lent, [&](reply& received) { received.body += view_of(*data); });
}

void on_complete(aws_http_stream* stream, int error, void* lent) {
  const auto call = *static_cast<std::shared_ptr<exchange>*>(lent);
  // A stream uses the body's until it is destroyed, and takes the share back then.
  if (stream != nullptr)
    aws_http_stream_release(stream);
  else
    take_back<exchange>(lent);
  std::unique_lock lock(call->mutex);
  auto* connection = std::exchange(call->connection, nullptr);
  lock.unlock();
  if (connection != nullptr) {
    // A new connection may reach another of the service's hosts.
    if (error != 0 || call->received.status >= 500)
      aws_http_connection_close(connection);
    aws_http_connection_manager_release_connection(call->connections, connection);
  }
  lock.lock();
  if (!call->done)
    call->error = error;
  call->finish();
}

void on_connection(aws_http_connection* connection, int error, void* lent) {
  if (connection == nullptr)
    return on_complete(nullptr, error, lent);
  auto& call = exchange_of(lent);
  std::unique_lock lock(call.mutex);
  call.connection = connection;
  call.connected = true;
  const bool abandoned = call.abandoned;
  lock.unlock();
  if (abandoned)
    return on_complete(nullptr, 0, lent);
  const aws_http_make_request_options options{
      .self_size = sizeof(aws_http_make_request_options),
      .request = call.message.get(),
      .user_data = lent,
      .on_response_headers = on_headers,
      .on_response_header_block_done = on_headers_done,
      .on_response_body = on_body,
      .on_complete = on_complete,
      .on_destroy = [](void* share) { take_back<exchange>(share); }};
  auto* stream = aws_http_connection_make_request(connection, &options);
  if (stream == nullptr || aws_http_stream_activate(stream) != 0)
    on_complete(stream, aws_last_error(), lent);
}

void abandon(exchange& call) {
  const std::lock_guard lock(call.mutex);
  call.abandoned = true;
  if (call.connection != nullptr)
    aws_http_connection_close(call.connection);
}

std::string describe_error(int error) {
  if (error == AWS_IO_TLS_ERROR_NEGOTIATION_FAILURE)
    return "the TLS handshake failed; if the server's certificate is your own, name its authority "
           "in AWS_CA_BUNDLE";
  return aws_error_str(error);
}

} // namespace

/// It is done when its last connection has closed.
struct connection_pool : pending {
  std::vector<exchange*> calls;

  static void on_shut_down(void* lent) {
    const auto pool = take_back<connection_pool>(lent);
    const std::lock_guard lock(pool->mutex);
    pool->finish();
  }

  /// s2n holds a connection for up to 30 s after a failed handshake, and only then is the one who
  /// asked for it told.
  static void on_handshake(aws_channel_handler* /*handler*/, aws_channel_slot* /*slot*/, int error,
                           void* self) {
    auto& pool = *static_cast<connection_pool*>(self);
    const std::lock_guard lock(pool.mutex);
    for (auto* call : pool.calls) {
      const std::lock_guard call_lock(call->mutex);
      if (error != 0 && !call->connected && !call->done) {
        call->abandoned = true;
        call->error = error;
        call->finish();
      }
    }
  }
};

http_client::http_client(const server_address& server, aws_tls_ctx& tls)
    : pool_(std::make_shared<connection_pool>()) {
  const auto host = cursor_of(server.host);
  aws_tls_connection_options tls_options{};
  aws_tls_connection_options_init_from_ctx(&tls_options, &tls);
  const scope_exit clean_up([&] { aws_tls_connection_options_clean_up(&tls_options); });
  check_aws(aws_tls_connection_options_set_server_name(&tls_options, aws_default_allocator(),
                                                       &host) == 0);
  aws_tls_connection_options_set_callbacks(&tls_options, connection_pool::on_handshake, nullptr,
                                           nullptr, pool_.get());
  const aws_socket_options socket{.type = AWS_SOCKET_STREAM, .connect_timeout_ms = 5000};
  const aws_http_connection_manager_options options{
      .bootstrap = start_aws(),
      .initial_window_size = SIZE_MAX,
      .socket_options = &socket,
      .tls_connection_options = server.tls ? &tls_options : nullptr,
      .host = host,
      .port = server.port,
      .max_connections = 64,
      .shutdown_complete_user_data = lend(pool_),
      .shutdown_complete_callback = connection_pool::on_shut_down,
      // Routers forget idle connections without telling either end.
      .max_connection_idle_in_milliseconds = 5000};
  connections_ = aws_http_connection_manager_new(aws_default_allocator(), &options);
  check_aws(connections_ != nullptr);
}

http_client::~http_client() {
  // The process may end next, and take OpenSSL away from under a connection that is closing.
  pool_->last_progress = pending::clock::now();
  aws_http_connection_manager_release(connections_);
  pool_->wait(std::chrono::milliseconds(500), {});
}

reply http_client::send(std::shared_ptr<aws_http_message> message, std::string_view body,
                        std::chrono::milliseconds silence, const std::stop_token& stop) const {
  const auto call = std::make_shared<exchange>();
  call->connections = connections_;
  call->message = std::move(message);
  call->unsent = body;
  call->body_stream = {.impl = call.get(), .vtable = &body_functions};
  if (!body.empty())
    aws_http_message_set_body_stream(call->message.get(), &call->body_stream);
  const scope_exit leave([&] {
    abandon(*call);
    const std::lock_guard lock(pool_->mutex);
    std::erase(pool_->calls, call.get());
  });
  {
    const std::lock_guard lock(pool_->mutex);
    pool_->calls.push_back(call.get());
  }
  {
    const signals_blocked blocked;
    aws_http_connection_manager_acquire_connection(connections_, on_connection, lend(call));
  }
  if (!call->wait(silence, stop))
    throw passing_failure("the server was silent for " + format_duration(silence));
  // A server that refuses an upload may hang up before all of it is sent.
  if (call->error != 0 && !error_of(call->received))
    throw passing_failure(describe_error(call->error));
  return std::move(call->received);
}

} // namespace troupe::s3
