#pragma once

#include "actors/calls/signals.hpp"
#include "actors/worker/generation.hpp"
#include "net/comm/blocking_collectives.hpp"

namespace troupe {

/// A worker's part in a process group. As in a job, it tears nothing down by itself: it asks the
/// driver for the fence, and aborts when told that every member is fenced.
class joined_world final : public collectives {
public:
  joined_world(const world_order& order, const std::string& address,
               std::shared_ptr<frame_link> driver);

  uint64_t number() const { return order_.world; }

  // On the compute thread.

  /// Connects, and sets RANK and its kin.
  void connect();
  /// After `abort`.
  void close();
  static void clear_variables();

  int rank() const override { return order_.ranks.rank; }
  int size() const override { return order_.ranks.world_size; }
  void all_reduce(const at::Tensor& tensor, reduce_op how) override;
  void broadcast(const at::Tensor& tensor, int root) override;
  std::vector<at::Tensor> all_gather(const at::Tensor& tensor) override;
  void barrier() override;

  // On any thread.

  /// Lets no further collective begin here, and asks for the fence.
  void give_up(const std::string& why);
  void fence(const std::string& why);
  void abort();
  void deliver(const key_and_value& key) { keys_->deliver(key.first, key.second); }

  /// Gives up if a collective is overdue. Returns when to look again, or nothing once it has ended.
  std::optional<std::chrono::milliseconds> watch();
  bool timed_out() const { return timed_out_; }

private:
  void attempt(const char* name, const std::function<void()>& operation);

  world_order order_;
  std::string address_;
  std::shared_ptr<frame_link> driver_;
  std::stop_source aborted_;
  std::shared_ptr<remote_keys> keys_;
  std::shared_ptr<communicator> world_;
  std::optional<blocking_collectives> operations_;

  std::atomic<bool> timed_out_ = false;
  std::mutex mutex_;
  std::string ended_;
  const char* waits_in_ = nullptr;
  std::chrono::steady_clock::time_point waits_since_;
};

} // namespace troupe
