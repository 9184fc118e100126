#include "net/store/s3/aws_runtime.hpp"

#include "base/errors.hpp"
#include "base/scope_exit.hpp"
#include "base/text.hpp"

#include <aws/auth/auth.h>
#include <aws/common/uri.h>
#include <aws/io/event_loop.h>
#include <aws/io/host_resolver.h>
#include <openssl/engine.h>
#include <openssl/rand.h>

namespace troupe::s3 {
namespace {

// s2n puts its own generator in the place of OpenSSL's, for the whole process. Only the old
// interface can put that back.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
void initialize_libraries() {
  const auto* generator = RAND_get_rand_method();
  aws_auth_library_init(aws_default_allocator());
  RAND_set_rand_method(generator);
  // Nothing frees s2n's, so a leak check must be able to find it.
  [[maybe_unused]] static const ENGINE* volatile unused_generator = ENGINE_get_default_RAND();
}
#pragma GCC diagnostic pop

aws_client_bootstrap* make_bootstrap() {
  const signals_blocked blocked;
  initialize_libraries();
  auto* allocator = aws_default_allocator();
  const auto loop =
      owned(aws_event_loop_group_new_default(allocator, 1, nullptr), aws_event_loop_group_release);
  const aws_host_resolver_default_options resolving{.max_entries = 8, .el_group = loop.get()};
  const auto resolver =
      owned(aws_host_resolver_new_default(allocator, &resolving), aws_host_resolver_release);
  const aws_client_bootstrap_options options{.event_loop_group = loop.get(),
                                             .host_resolver = resolver.get()};
  auto* bootstrap = aws_client_bootstrap_new(allocator, &options);
  check_aws(bootstrap != nullptr);
  return bootstrap;
}

/// Null if it fails. With neither a folder nor a file it takes the system's.
aws_tls_ctx* trusting(const char* folder, const char* file) {
  aws_tls_ctx_options options{};
  aws_tls_ctx_options_init_default_client(&options, aws_default_allocator());
  const scope_exit clean_up([&] { aws_tls_ctx_options_clean_up(&options); });
  aws_tls_ctx_options_set_minimum_tls_version(&options, AWS_IO_TLSv1_2);
  if (aws_tls_ctx_options_override_default_trust_store_from_path(&options, folder, file) != 0)
    return nullptr;
  return aws_tls_client_ctx_new(aws_default_allocator(), &options);
}

std::string encode_with(decltype(&aws_byte_buf_append_encoding_uri_path) append,
                        std::string_view text) {
  aws_byte_buf buffer{};
  aws_byte_buf_init(&buffer, aws_default_allocator(), 3 * text.size());
  const scope_exit clean_up([&] { aws_byte_buf_clean_up(&buffer); });
  const auto cursor = cursor_of(text);
  check_aws(append(&buffer, &cursor) == 0);
  return std::string(view_of(aws_byte_cursor_from_buf(&buffer)));
}

} // namespace

aws_client_bootstrap* start_aws() {
  static auto* const bootstrap = make_bootstrap();
  return bootstrap;
}

void check_aws(bool succeeded) {
  if (!succeeded)
    throw std::runtime_error(std::string("the S3 client failed: ") +
                             aws_error_str(aws_last_error()));
}

std::shared_ptr<aws_tls_ctx> make_tls_context(const std::string& ca_bundle, bool needed) {
  auto* context = trusting(nullptr, ca_bundle.empty() ? nullptr : ca_bundle.c_str());
  if (context != nullptr)
    return owned(context, aws_tls_ctx_release);
  if (!ca_bundle.empty())
    throw input_error("cannot read certificates from " + printable(ca_bundle) +
                      "; mend AWS_CA_BUNDLE, or ca_bundle in the profile");
  if (needed)
    throw input_error("this system has no certificates to check an S3 server by; install "
                      "ca-certificates, or set AWS_CA_BUNDLE");
  return owned(trusting("/dev/null", nullptr), aws_tls_ctx_release);
}

std::string encode_path(std::string_view path) {
  return encode_with(aws_byte_buf_append_encoding_uri_path, path);
}

std::string encode_parameter(std::string_view value) {
  return encode_with(aws_byte_buf_append_encoding_uri_param, value);
}

signals_blocked::signals_blocked() {
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, &before_);
}

signals_blocked::~signals_blocked() {
  ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

} // namespace troupe::s3
