#include "net/store/s3/s3_settings.hpp"

#include "base/errors.hpp"
#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "net/store/s3/aws_runtime.hpp"

#include <aws/common/string.h>
#include <aws/common/uri.h>
#include <aws/sdkutils/aws_profile.h>

#include <algorithm>

namespace troupe::s3 {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// Holds null if the file is missing.
std::shared_ptr<aws_profile_collection> read_profiles(aws_string* path,
                                                      aws_profile_source_type source) {
  const scope_exit clean_up([&] { aws_string_destroy(path); });
  return {path == nullptr
              ? nullptr
              : aws_profile_collection_new_from_file(aws_default_allocator(), path, source),
          aws_profile_collection_release};
}

/// The chosen profile of AWS's two files.
class profile {
public:
  profile() {
    auto* allocator = aws_default_allocator();
    const auto config = read_profiles(aws_get_config_file_path(allocator, nullptr), AWS_PST_CONFIG);
    const auto credentials =
        read_profiles(aws_get_credentials_file_path(allocator, nullptr), AWS_PST_CREDENTIALS);
    all_ = owned(aws_profile_collection_new_from_merge(allocator, config.get(), credentials.get()),
                 aws_profile_collection_release);
    const auto name = owned(aws_get_profile_name(allocator, nullptr), aws_string_destroy);
    chosen_ = aws_profile_collection_get_profile(all_.get(), name.get());
    if (const auto named = variable("AWS_PROFILE"); chosen_ == nullptr && !named.empty())
      throw input_error("AWS_PROFILE names " + in_quotes(named) +
                        ", which neither AWS's config file nor its credentials file has");
  }

  /// The first of the variables that is set, or else the profile's value, or else nothing.
  std::string find(std::initializer_list<const char*> variables, const char* key) const {
    for (const auto* name : variables)
      if (auto value = variable(name); !value.empty())
        return value;
    const auto name =
        owned(aws_string_new_from_c_str(aws_default_allocator(), key), aws_string_destroy);
    const auto* found =
        chosen_ == nullptr ? nullptr : aws_profile_get_property(chosen_, name.get());
    return found == nullptr ? "" : aws_string_c_str(aws_profile_property_get_value(found));
  }

private:
  std::shared_ptr<aws_profile_collection> all_;
  const aws_profile* chosen_ = nullptr;
};

bool fits_in_a_host_name(std::string_view label) {
  return std::ranges::all_of(label, [](unsigned char each) {
    return std::islower(each) != 0 || std::isdigit(each) != 0 || each == '-';
  });
}

server_address amazons_server(const std::string& bucket, const std::string& region) {
  const auto host =
      "s3." + region + (region.starts_with("cn-") ? ".amazonaws.com.cn" : ".amazonaws.com");
  if (!fits_in_a_host_name(bucket))
    return {.host = host, .authority = host, .bucket_path = "/" + bucket};
  return {.host = bucket + "." + host, .authority = bucket + "." + host};
}

/// No message quotes the URL, which may hold a password.
server_address custom_server(const std::string& bucket, const std::string& url) {
  const std::string what = "the S3 endpoint (AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL, or "
                           "endpoint_url in the profile) ";
  if (url.find_first_of("@?#") != std::string::npos)
    throw input_error(what + "must hold no user, password or query; credentials belong in "
                             "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  const bool tls = url.starts_with("https://");
  const auto text = cursor_of(url);
  aws_uri parts{};
  const scope_exit clean_up([&] { aws_uri_clean_up(&parts); });
  if ((!tls && !url.starts_with("http://")) ||
      std::ranges::any_of(url, [](unsigned char each) { return std::isgraph(each) == 0; }) ||
      aws_uri_init_parse(&parts, aws_default_allocator(), &text) != 0 || parts.host_name.len == 0 ||
      parts.port > UINT16_MAX)
    throw input_error(what + "must look like https://host or http://host:port");
  std::string host(view_of(parts.host_name));
  std::erase_if(host, [](char each) { return each == '[' || each == ']'; });
  std::string path(view_of(parts.path));
  path.erase(path.find_last_not_of('/') + 1);
  const uint32_t usual_port = tls ? 443 : 80;
  return {.tls = tls,
          .host = host,
          .port = static_cast<uint16_t>(parts.port == 0 ? usual_port : parts.port),
          .authority = std::string(view_of(parts.authority)),
          .bucket_path = path + "/" + bucket};
}

} // namespace

settings read_settings(const std::string& bucket) {
  start_aws();
  const profile chosen;
  auto region = chosen.find({"AWS_REGION", "AWS_DEFAULT_REGION"}, "region");
  if (region.empty())
    region = "us-east-1";
  const auto url = chosen.find({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, "endpoint_url");
  if (url.empty() && !fits_in_a_host_name(region))
    throw input_error(in_quotes(region) + " is not a region of AWS; mend AWS_REGION");
  return {.server = url.empty() ? amazons_server(bucket, region) : custom_server(bucket, url),
          .region = region,
          .ca_bundle = chosen.find({"AWS_CA_BUNDLE"}, "ca_bundle")};
}

} // namespace troupe::s3
