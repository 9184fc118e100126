#include "cli/launch/horovod_store.hpp"

#include "config/job_settings.hpp"
#include "net/http_server.hpp"

#include <set>

namespace troupe {
namespace {

constexpr size_t most_stored_bytes = size_t{256} << 20U;

class horovod_store {
public:
  horovod_store(unique_fd listener, std::map<std::string, int> members)
      : members_(std::move(members)),
        server_(std::move(listener), size_t{4} * max_workers,
                [this](const http_request& request) { return answer(request); }) {}

private:
  struct scope {
    std::map<std::string, std::string> values;
    std::set<std::string> done;
  };

  http_response answer(const http_request& request) {
    const auto& path = request.target;
    const auto slash = path.find('/', 1);
    if (!path.starts_with('/') || slash == std::string::npos)
      return {400};
    const auto name = path.substr(1, slash - 1);
    const auto key = path.substr(slash + 1);
    if (request.method == "PUT") {
      stored_bytes_ += path.size() + request.body.size() + sizeof(scope);
      if (stored_bytes_ > most_stored_bytes)
        return {507};
      scopes_[name].values[key] = request.body;
      return {};
    }
    const auto found = scopes_.find(name);
    if (request.method == "DELETE") {
      if (found != scopes_.end() && finish(name, found->second, key))
        scopes_.erase(found);
      return {};
    }
    if (request.method != "GET")
      return {405};
    if (found == scopes_.end() || !found->second.values.contains(key))
      return {404};
    return {.body = found->second.values.at(key)};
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
  http_server server_;
};

} // namespace

std::shared_ptr<void> serve_horovod_store(unique_fd listener, std::map<std::string, int> members) {
  return std::make_shared<horovod_store>(std::move(listener), std::move(members));
}

} // namespace troupe
