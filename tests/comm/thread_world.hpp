#pragma once

#include "net/comm/communicator.hpp"

#include <condition_variable>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace troupe::testing {

/// A rendezvous among the threads of one process.
class local_rendezvous final : public rendezvous {
public:
  void put(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    values_[key] = value;
    changed_.notify_all();
  }

  std::string get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return aborted_ || values_.contains(key); });
    if (aborted_)
      throw interrupted();
    return values_.at(key);
  }

  /// Makes every `get` throw, now and later.
  void abort() {
    const std::lock_guard lock(mutex_);
    aborted_ = true;
    changed_.notify_all();
  }

private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
  bool aborted_ = false;
};

/// One generation whose ranks are threads, over NCCL each on the GPU of its number. It ends as a
/// supervisor would end it.
///
///     thread_world(3).run([](communicator& comm) { ... });
///
/// Boost.Test's checks are for the main thread: collect results by rank, and check them afterwards.
class thread_world {
public:
  using factory = std::function<std::shared_ptr<communicator>(const communicator_options&)>;
  using body = std::function<void(communicator&)>;

  explicit thread_world(int size, backend kind = backend::shared_memory,
                        const factory& make = make_communicator) {
    for (int rank = 0; rank < size; ++rank)
      members_.push_back(make({.kind = kind, .rank = rank, .size = size, .device = rank}));
  }
  thread_world(const thread_world&) = delete;
  thread_world& operator=(const thread_world&) = delete;
  ~thread_world() { close(); }

  communicator& member(int rank) const { return *members_.at(rank); }
  const std::shared_ptr<local_rendezvous>& keys() const { return keys_; }

  /// Runs `work` on a thread for each rank, connecting first if this is the first run. If a rank
  /// throws, the generation is aborted, and the first exception is thrown once all have returned.
  void run(const body& work) {
    const bool connected = std::exchange(connected_, true);
    std::once_flag once;
    std::exception_ptr first;
    std::vector<std::jthread> threads;
    threads.reserve(members_.size());
    for (const auto& member : members_)
      threads.emplace_back([&] {
        try {
          if (!connected)
            member->connect(keys_);
          work(*member);
        } catch (...) {
          std::call_once(once, [&] { first = std::current_exception(); });
          abort();
        }
      });
    threads.clear();
    if (first)
      std::rethrow_exception(first);
  }

  /// Fences every member. Any thread.
  void fence() {
    for (const auto& member : members_)
      member->fence();
  }

  /// Fences, then aborts, every member. Any thread.
  void abort() {
    fence();
    keys_->abort();
    for (const auto& member : members_)
      member->abort();
  }

  /// Aborts and closes every member. Not during `run`.
  void close() {
    abort();
    for (const auto& member : members_)
      member->close();
  }

private:
  std::shared_ptr<local_rendezvous> keys_ = std::make_shared<local_rendezvous>();
  std::vector<std::shared_ptr<communicator>> members_;
  bool connected_ = false;
};

} // namespace troupe::testing
