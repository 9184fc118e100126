#include "net/store/object_key.hpp"
#include "net/store/s3/s3_client.hpp"
#include "net/store/s3_module.hpp"

#include <fmt/format.h>

#include <set>

namespace troupe::s3 {
namespace {

bool succeeded(const reply& received) {
  return received.status / 100 == 2;
}

bool finds_no_object(const reply& received) {
  const auto error = error_of(received);
  return error && error->code == "NoSuchKey";
}

class store : public object_store {
public:
  store(const s3_place& place, const s3_limits& limits)
      : place_(place), page_keys_(limits.page_keys), client_(place.bucket, limits) {
    invariant(page_keys_ > 0, "a page has room for a key");
  }

  void put(const std::string& key, std::string_view bytes, const std::stop_token& stop) override {
    check_object_key(key);
    client_.perform({"write " + url_of(key), "PUT", place_.prefix + key, "", bytes}, stop,
                    succeeded);
  }

  std::optional<std::string> get(const std::string& key, const std::stop_token& stop) override {
    check_object_key(key);
    std::optional<std::string> bytes;
    client_.perform({"read " + url_of(key), "GET", place_.prefix + key}, stop, [&](reply& got) {
      if (got.status == 200)
        bytes = std::move(got.body);
      return bytes || finds_no_object(got);
    });
    return bytes;
  }

  std::vector<std::string> list(const std::string& prefix, const std::stop_token& stop) override {
    check_key_prefix(prefix);
    std::vector<std::string> keys;
    listed_page page;
    do {
      page = list_page(prefix, page.next_token, stop);
      // Consoles mark a folder with an object whose name ends in a slash, which is not a key.
      for (const auto& name : page.keys)
        if (name.starts_with(place_.prefix + prefix))
          if (auto key = name.substr(place_.prefix.size()); is_object_key(key))
            keys.push_back(std::move(key));
    } while (!page.next_token.empty());
    std::ranges::sort(keys);
    return keys;
  }

  void remove(const std::vector<std::string>& keys, const std::stop_token& stop) override {
    std::ranges::for_each(keys, check_object_key);
    for (size_t first = 0; first < keys.size(); first += page_keys_) {
      const auto page = std::span(keys).subspan(first, std::min(page_keys_, keys.size() - first));
      const auto removed = remove_at_once(page, stop);
      // Some servers cannot remove many at once, and any may fail for a few.
      for (const auto& key : page)
        if (!removed.contains(place_.prefix + key))
          client_.perform({"remove " + url_of(key), "DELETE", place_.prefix + key}, stop,
                          [](reply& got) { return succeeded(got) || finds_no_object(got); });
    }
  }

private:
  std::string url_of(const std::string& key) const {
    return "s3://" + place_.bucket + "/" + place_.prefix + key;
  }

  listed_page list_page(const std::string& prefix, const std::string& token,
                        const std::stop_token& stop) {
    auto query = fmt::format("list-type=2&max-keys={}&prefix={}", page_keys_,
                             encode_parameter(place_.prefix + prefix));
    if (!token.empty())
      query += "&continuation-token=" + encode_parameter(token);
    listed_page page;
    client_.perform({"list " + url_of(prefix), "GET", "", query}, stop, [&](reply& got) {
      if (!succeeded(got))
        return false;
      page = read_listed_page(got.body);
      if (!token.empty() && page.next_token == token)
        throw passing_failure("the server's listing does not go on");
      return true;
    });
    return page;
  }

  /// Returns the whole names of the objects that are known to be gone.
  std::set<std::string> remove_at_once(std::span<const std::string> keys,
                                       const std::stop_token& stop) {
    std::vector<std::string> names;
    for (const auto& key : keys)
      names.push_back(place_.prefix + key);
    const auto body = write_removal(names);
    client_.perform({"remove from " + url_of(""), "POST", "", "delete=", body}, stop,
                    [&](reply& got) {
                      names = read_removed_keys(got.body);
                      return true;
                    });
    return {names.begin(), names.end()};
  }

  s3_place place_;
  size_t page_keys_;
  client client_;
};

} // namespace
} // namespace troupe::s3

void troupe::troupe_s3_module_1(const s3_place& place, const s3_limits& limits,
                                std::shared_ptr<object_store>& store) {
  store = std::make_shared<s3::store>(place, limits);
}
