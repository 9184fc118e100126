#include "net/store/object_store.hpp"

#include "base/installation.hpp"
#include "net/store/folder_store.hpp"
#include "net/store/object_key.hpp"
#include "net/store/s3_module.hpp"

#include <dlfcn.h>

namespace troupe {
namespace {

constexpr std::string_view s3_scheme = "s3://";

s3_place split_s3_place(std::string place) {
  place.erase(0, s3_scheme.size());
  if (!place.ends_with('/'))
    place += '/';
  const auto slash = place.find('/');
  s3_place parts{place.substr(0, slash), place.substr(slash + 1)};
  const auto fits = [](unsigned char each) {
    return std::isalnum(each) != 0 || each == '.' || each == '-' || each == '_';
  };
  // The place is not quoted, since someone may have put a password into it.
  if (!is_object_key(parts.bucket) || !std::ranges::all_of(parts.bucket, fits))
    throw input_error("s3:// must be followed by a bucket's name, of letters, digits, dots and "
                      "dashes; a server belongs in AWS_ENDPOINT_URL, and credentials in "
                      "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  check_key_prefix(parts.prefix);
  return parts;
}

std::filesystem::path s3_module_file() {
  constexpr auto name = "lib/s3/libtroupe_s3.so";
  // Python's extension module lies beside lib/, not in a folder next to it.
  for (const auto& root : {own_library().parent_path(), installation_root()})
    if (std::error_code absent; std::filesystem::exists(root / name, absent))
      return root / name;
  throw input_error("cannot use s3://: troupe was built without its S3 module. In a checkout, put "
                    "micromamba on PATH and run the command again; otherwise see \"S3\" in "
                    "docs/setup.md");
}

std::shared_ptr<object_store> open_s3_store(const s3_place& place, const s3_limits& limits) {
  const auto file = s3_module_file();
  // It is never unloaded, since its threads stay.
  void* library = ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : ::dlsym(library, "troupe_s3_module_1");
  if (entry == nullptr)
    throw input_error("cannot use s3://: the S3 module does not load (" + printable(::dlerror()) +
                      "); build or install troupe again");
  std::shared_ptr<object_store> store;
  reinterpret_cast<decltype(&troupe_s3_module_1)>(entry)(place, limits, store);
  return store;
}

} // namespace

std::shared_ptr<object_store> open_object_store(const std::string& place, const s3_limits& limits) {
  if (place.starts_with('/'))
    return open_folder_store(place);
  if (place.starts_with(s3_scheme))
    return open_s3_store(split_s3_place(place), limits);
  const auto scheme_end = place.find("://");
  throw input_error(
      in_quotes(scheme_end == std::string::npos ? place : place.substr(0, scheme_end) + "://...") +
      " is neither s3://bucket/prefix nor an absolute path");
}

} // namespace troupe
