#include "net/store/s3/s3_client.hpp"

#include "base/sleep.hpp"
#include "base/text.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <random>

namespace troupe::s3 {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds first_backoff{50};
constexpr milliseconds longest_backoff{4000};

std::vector<unsigned char> digest_of(std::string_view bytes, const EVP_MD* kind) {
  std::vector<unsigned char> digest(static_cast<size_t>(EVP_MD_get_size(kind)));
  if (EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, kind, nullptr) != 1)
    throw std::runtime_error(std::string("OpenSSL cannot compute ") + EVP_MD_get0_name(kind));
  return digest;
}

std::string md5_in_base64(std::string_view bytes) {
  const auto digest = digest_of(bytes, EVP_md5());
  unsigned char text[32]{};
  EVP_EncodeBlock(text, digest.data(), static_cast<int>(digest.size()));
  return reinterpret_cast<const char*>(text);
}

bool is_one_of(std::string_view code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

bool may_pass(int status, std::string_view code) {
  return (status >= 500 && status != 501) || status == 408 || status == 429 ||
         is_one_of(code, {"RequestTimeout", "SlowDown", "OperationAborted", "IncompleteBody",
                          "BadDigest", "XAmzContentSHA256Mismatch"});
}

bool has_expired(std::string_view code) {
  return is_one_of(code, {"ExpiredToken", "TokenRefreshRequired"});
}

std::string advice_for(const reply& received, std::string_view code, const std::string& region) {
  if (!received.bucket_region.empty() && received.bucket_region != region)
    return "; the bucket is in another region, so set AWS_REGION=" +
           printable(received.bucket_region);
  if (code == "NoSuchBucket")
    return "; make the bucket first, or mend its name";
  if (has_expired(code) ||
      is_one_of(code, {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken"}))
    return "; the credentials are wrong, so check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and "
           "AWS_SESSION_TOKEN, or AWS_PROFILE";
  if (code == "AccessDenied")
    return "; the credentials need s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject";
  if (code == "RequestTimeTooSkewed")
    return "; set this machine's clock";
  return code.empty() ? "; check that AWS_ENDPOINT_URL names an S3 server" : "";
}

/// Any time up to `most`, so that workers which failed together do not come back together.
milliseconds with_jitter(milliseconds most) {
  std::random_device random;
  return milliseconds(std::uniform_int_distribution<int64_t>(0, most.count())(random));
}

} // namespace

client::client(const std::string& bucket, const s3_limits& limits)
    : limits_(limits), settings_(read_settings(bucket)),
      tls_(make_tls_context(settings_.ca_bundle, settings_.server.tls)),
      signer_(settings_.region, tls_), http_(settings_.server, *tls_) {}

void client::perform(const request& asked, const std::stop_token& stop, const reply_taker& take) {
  const auto failure =
      fmt::format("cannot {} at {}", printable(asked.purpose), settings_.server.authority);
  // The server checks the body against this, as it is part of the signature.
  const auto sha256 = fmt::format("{:02x}", fmt::join(digest_of(asked.body, EVP_sha256()), ""));
  std::optional<pending::clock::time_point> deadline;
  bool renewed = false;
  auto backoff = first_backoff;
  for (int tries = 1; !stop.stop_requested(); ++tries) {
    try {
      auto message = make_message(asked);
      signer_.sign(*message, sha256, limits_.silence, stop);
      auto received = http_.send(std::move(message), asked.body, limits_.silence, stop);
      const auto code = error_of(received).value_or(server_error()).code;
      if (may_pass(received.status, code))
        throw passing_failure(describe(received));
      if (take(received))
        return;
      if (!has_expired(code) || std::exchange(renewed, true))
        throw input_error(describe(received) + advice_for(received, code, settings_.region));
      signer_.forget_credentials();
    } catch (const input_error& error) {
      throw input_error(failure + ": " + error.what());
    } catch (const passing_failure& error) {
      const auto now = pending::clock::now();
      deadline = deadline.value_or(now + limits_.retry_time);
      if (now >= *deadline)
        throw std::runtime_error(fmt::format("{} in {} tries: {}", failure, tries, error.what()));
      sleep_unless_stopped(
          stop, std::min<std::chrono::nanoseconds>(with_jitter(backoff), *deadline - now));
      backoff = std::min(2 * backoff, longest_backoff);
    }
  }
  throw interrupted();
}

std::shared_ptr<aws_http_message> client::make_message(const request& asked) const {
  auto message =
      owned(aws_http_message_new_request(aws_default_allocator()), aws_http_message_release);
  auto target = settings_.server.bucket_path;
  if (target.empty() || !asked.key.empty())
    target += "/" + encode_path(asked.key);
  if (!asked.query.empty())
    target += "?" + asked.query;
  check_aws(aws_http_message_set_request_method(message.get(), cursor_of(asked.method)) == 0 &&
            aws_http_message_set_request_path(message.get(), cursor_of(target)) == 0);
  const auto add = [&](std::string_view name, std::string_view value) {
    check_aws(aws_http_message_add_header(message.get(), {cursor_of(name), cursor_of(value)}) == 0);
  };
  add("Host", settings_.server.authority);
  add("User-Agent", "troupe");
  if (asked.method == "PUT" || asked.method == "POST")
    add("Content-Length", std::to_string(asked.body.size()));
  if (asked.method == "POST")
    add("Content-MD5", md5_in_base64(asked.body));
  return message;
}

std::string client::describe(const reply& received) const {
  const auto error = error_of(received);
  if (!error)
    return fmt::format("the server answered with status {}", received.status);
  const auto said = signer_.without_secrets(error->code + " (" + error->message + ")");
  return "the server answered " + printable(said.substr(0, 400));
}

} // namespace troupe::s3
