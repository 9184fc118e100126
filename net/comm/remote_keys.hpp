#pragma once

#include "net/comm/rendezvous.hpp"
#include "troupe/errors.hpp"

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <stop_token>

namespace troupe {

/// Rendezvous keys that go through someone else: a job, or the coordinator of worlds.
class remote_keys final : public rendezvous {
public:
  struct channel {
    std::function<void(const std::string& key, const std::string& value)> put;
    std::function<void(const std::string& key)> ask;
  };

  remote_keys(channel relay, std::stop_token aborted)
      : relay_(std::move(relay)), aborted_(std::move(aborted)) {}

  void put(const std::string& key, const std::string& value) override {
    if (!aborted_.stop_requested())
      relay_.put(key, value);
  }

  std::string get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    if (!values_.contains(key) && !aborted_.stop_requested())
      relay_.ask(key);
    if (!arrived_.wait(lock, aborted_, [&] { return values_.contains(key); }))
      throw interrupted();
    return values_.at(key);
  }

  /// The answer.
  void deliver(const std::string& key, const std::string& value) {
    const std::scoped_lock lock(mutex_);
    values_[key] = value;
    arrived_.notify_all();
  }

private:
  channel relay_;
  std::stop_token aborted_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::map<std::string, std::string> values_;
};

} // namespace troupe
