#pragma once

#include "tests/simulated_gpu/card.hpp"

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <thread>
#include <vector>

namespace troupe::testing::gpu {

/// Device memory that a kernel reads, and may write.
struct access {
  const void* address = nullptr;
  size_t bytes = 0;
  bool writes = false;
};

struct kernel {
  std::string name;
  std::vector<access> memory;
  /// Runs on the stream's thread. If it throws, the card is spoilt as by a failed assertion.
  std::function<void(uint64_t seed)> run;
  /// Called on the host at each launch, and so at each replay too.
  std::function<uint64_t()> draw_seed;
};

/// A point in the work of a stream.
struct event {
  int64_t stream = 0;
  /// For that stream, and each that it has waited for: the last launch that comes before the point.
  std::map<int64_t, uint64_t> after;

  bool query() const;
  void synchronize() const;
};

/// How often the calling thread has waited for a device: each call that blocks counts, and so does
/// each run of queries between which it has launched nothing.
int64_t host_waits();

/// Runs kernels in order on a thread of its own, and late: once somebody waits for them, or after a
/// millisecond. Calls throw `error` if the card is spoilt.
class stream {
public:
  explicit stream(int card);
  stream(const stream&) = delete;
  stream& operator=(const stream&) = delete;
  /// Waits for its work.
  ~stream();

  static stream& default_of(int card);
  static stream& with_id(int64_t id);

  int card() const { return card_; }
  int64_t id() const { return id_; }

  /// Throws `std::logic_error` if nothing orders the kernel after one of another stream that uses
  /// the same memory, however the two would have run this time.
  void launch(kernel work);

  event record() const;
  /// Makes later kernels wait for the event. The fault "drop-waits" makes it do nothing.
  void wait(const event& point);

  bool query() const;
  void synchronize() const;
  /// Waits like `synchronize`, for the simulation's own needs: it orders nothing.
  void flush() const;

  /// In between, kernels are kept and not run, and whatever waits for the stream is an error.
  void begin_recording();
  std::vector<kernel> end_recording();
  bool recording() const { return recorded_.has_value(); }

  /// Waits for all streams of a card.
  static void synchronize_card(int card);

private:
  friend struct event;

  struct past_access {
    uint64_t launch = 0;
    access memory;
    std::string kernel;
  };

  /// Whether the event has passed; with `blocks` it always has. With `orders`, all later launches
  /// count as coming after it.
  static bool reach(const event& point, bool blocks, bool orders);

  void require_ordered(const kernel& work) const;
  void enqueue(std::function<void()> task);
  void work(const std::stop_token& stop);

  int card_;
  int64_t id_;
  std::optional<std::vector<kernel>> recorded_;
  std::deque<std::function<void()>> queue_;
  uint64_t launched_ = 0;
  uint64_t finished_ = 0;
  std::set<uint64_t> wanted_;           ///< The launches that somebody waits for.
  std::map<int64_t, uint64_t> follows_; ///< As `event::after`.
  std::deque<past_access> unsettled_;   ///< Of the launches that the host has not seen end.
  std::condition_variable_any wake_;
  std::jthread thread_;
};

} // namespace troupe::testing::gpu
