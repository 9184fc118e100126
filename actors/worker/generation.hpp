#pragma once

#include "actors/state/protocol.hpp"
#include "net/comm/communicator.hpp"

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <stop_token>

namespace troupe {

/// Rendezvous keys that go through the job's actor.
class remote_keys final : public rendezvous {
public:
  struct channel {
    std::function<void(const std::string& key, const std::string& value)> put;
    std::function<void(const std::string& key)> ask;
  };

  remote_keys(channel to_job, std::stop_token aborted)
      : to_job_(std::move(to_job)), aborted_(std::move(aborted)) {}

  void put(const std::string& key, const std::string& value) override {
    if (!aborted_.stop_requested())
      to_job_.put(key, value);
  }

  std::string get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    if (!values_.contains(key) && !aborted_.stop_requested())
      to_job_.ask(key);
    if (!arrived_.wait(lock, aborted_, [&] { return values_.contains(key); }))
      throw interrupted();
    return values_.at(key);
  }

  /// The job's answer.
  void deliver(const std::string& key, const std::string& value) {
    const std::scoped_lock lock(mutex_);
    values_[key] = value;
    arrived_.notify_all();
  }

private:
  channel to_job_;
  std::stop_token aborted_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::map<std::string, std::string> values_;
};

/// What a worker's actor and its compute thread share of one generation.
struct generation {
  form_order order;
  int threads = 1;
  std::shared_ptr<communicator> world;
  std::shared_ptr<remote_keys> keys;
  std::stop_source aborted;
};

} // namespace troupe
