#pragma once

#include <aws/common/byte_buf.h>
#include <aws/io/channel_bootstrap.h>
#include <aws/io/tls_channel_handler.h>

#include <csignal>
#include <memory>
#include <string>
#include <string_view>

// What it takes to call AWS's C libraries from C++.

namespace troupe::s3 {

/// Starts the libraries and their one thread for I/O, which last as long as the process.
aws_client_bootstrap* start_aws();

/// Throws the calling thread's last error of the libraries, unless `succeeded`.
void check_aws(bool succeeded);

/// Owns what one of the libraries has just made. Throws if that is null.
template <class Object, class Release>
std::shared_ptr<Object> owned(Object* object, Release release) {
  check_aws(object != nullptr);
  return {object, release};
}

/// Trusts `ca_bundle`, or if that is empty the system's authorities. Throws `input_error` if there
/// are none, unless they are not `needed`: then it trusts nobody.
std::shared_ptr<aws_tls_ctx> make_tls_context(const std::string& ca_bundle, bool needed);

inline aws_byte_cursor cursor_of(std::string_view text) {
  return aws_byte_cursor_from_array(text.data(), text.size());
}

inline std::string_view view_of(const aws_byte_cursor& cursor) {
  return {reinterpret_cast<const char*>(cursor.ptr), cursor.len};
}

/// Percent-encoded, as signing wants it. A path keeps its slashes.
std::string encode_path(std::string_view path);
std::string encode_parameter(std::string_view value);

/// The threads that the libraries start meanwhile take none of the program's signals.
class signals_blocked {
public:
  signals_blocked();
  signals_blocked(const signals_blocked&) = delete;
  signals_blocked& operator=(const signals_blocked&) = delete;
  ~signals_blocked();

private:
  sigset_t before_{};
};

} // namespace troupe::s3
