#include "net/store/s3/request_signer.hpp"

#include "net/store/s3/pending.hpp"

#include <aws/auth/signable.h>
#include <aws/auth/signing.h>
#include <aws/auth/signing_result.h>

#include <future>

namespace troupe::s3 {
namespace {

struct credentials_search : pending {
  std::shared_ptr<aws_credentials> found;
};

void on_credentials(aws_credentials* credentials, int /*error*/, void* lent) {
  const auto search = take_back<credentials_search>(lent);
  const std::lock_guard lock(search->mutex);
  if (credentials != nullptr) {
    aws_credentials_acquire(credentials);
    search->found = {credentials, aws_credentials_release};
  }
  search->finish();
}

struct signing {
  aws_http_message* message;
  std::promise<bool> succeeded;
};

void on_signed(aws_signing_result* result, int error, void* argument) {
  auto& call = *static_cast<signing*>(argument);
  call.succeeded.set_value(error == 0 && aws_apply_signing_result_to_http_request(
                                             call.message, aws_default_allocator(), result) == 0);
}

} // namespace

request_signer::request_signer(std::string region, std::shared_ptr<aws_tls_ctx> tls)
    : region_(std::move(region)), tls_(std::move(tls)) {}

void request_signer::sign(aws_http_message& message, std::string_view body_sha256_hex,
                          std::chrono::milliseconds silence, const std::stop_token& stop) {
  const auto credentials = find_credentials(silence, stop);
  aws_signing_config_aws config{.config_type = AWS_SIGNING_CONFIG_AWS,
                                .algorithm = AWS_SIGNING_ALGORITHM_V4,
                                .signature_type = AWS_ST_HTTP_REQUEST_HEADERS,
                                .region = cursor_of(region_),
                                .service = cursor_of("s3"),
                                .signed_body_value = cursor_of(body_sha256_hex),
                                .signed_body_header = AWS_SBHT_X_AMZ_CONTENT_SHA256,
                                .credentials = credentials.get()};
  aws_date_time_init_now(&config.date);
  const auto signable =
      owned(aws_signable_new_http_request(aws_default_allocator(), &message), aws_signable_destroy);
  signing call{&message};
  auto succeeded = call.succeeded.get_future();
  check_aws(aws_sign_request_aws(aws_default_allocator(), signable.get(),
                                 reinterpret_cast<aws_signing_config_base*>(&config), on_signed,
                                 &call) == 0 &&
            succeeded.get());
}

void request_signer::forget_credentials() {
  const std::lock_guard lock(mutex_);
  provider_.reset();
}

std::string request_signer::without_secrets(std::string text) const {
  const std::lock_guard lock(mutex_);
  if (!last_used_)
    return text;
  for (const auto part : {aws_credentials_get_session_token, aws_credentials_get_secret_access_key,
                          aws_credentials_get_access_key_id}) {
    const auto secret = view_of(part(last_used_.get()));
    for (size_t at = 0; !secret.empty() && (at = text.find(secret, at)) != std::string::npos;
         at += 3)
      text.replace(at, secret.size(), "***");
  }
  return text;
}

std::shared_ptr<aws_credentials_provider> request_signer::provider() {
  const std::lock_guard lock(mutex_);
  if (!provider_) {
    const aws_credentials_provider_chain_default_options options{.bootstrap = start_aws(),
                                                                 .tls_ctx = tls_.get()};
    provider_ = owned(aws_credentials_provider_new_chain_default(aws_default_allocator(), &options),
                      aws_credentials_provider_release);
  }
  return provider_;
}

std::shared_ptr<aws_credentials> request_signer::find_credentials(std::chrono::milliseconds silence,
                                                                  const std::stop_token& stop) {
  const auto search = std::make_shared<credentials_search>();
  {
    const signals_blocked blocked;
    const auto chain = provider();
    if (auto* lent = lend(search);
        aws_credentials_provider_get_credentials(chain.get(), on_credentials, lent) != 0)
      on_credentials(nullptr, aws_last_error(), lent);
  }
  auto found = search->wait(silence, stop) ? search->found : nullptr;
  const std::lock_guard lock(mutex_);
  if (found) {
    last_used_ = found;
    return found;
  }
  if (last_used_)
    throw passing_failure("the credentials could not be renewed");
  throw input_error("found no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                    "AWS_PROFILE, or give this machine a role");
}

} // namespace troupe::s3
