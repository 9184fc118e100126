#include "net/comm/back_ends.hpp"
#include "net/comm/gloo_collectives.hpp"

#include <ATen/core/Tensor.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace troupe {
namespace {

/// What a communicator shares with its thread. That thread makes every call to Gloo and may outlive
/// the communicator, so neither a stuck connection attempt nor the teardown delays a recovery.
class gloo_engine {
public:
  explicit gloo_engine(const communicator_options& options)
      : mesh_(options), collectives_(mesh_, options.rank, options.size) {}

  /// The thread's whole life.
  void serve(const std::weak_ptr<rendezvous>& keys) {
    const broken_pipe_guard guard;
    try {
      mesh_.connect(keys);
      update([&] { connected_ = true; });
      for (;;) {
        collectives_.run(next_operation());
        update([&] { queue_.pop_front(); });
      }
    } catch (...) {
      update([&] { failure_ = std::current_exception(); });
    }
    // Peers must not see an error here as a second loss, so a formed mesh stays until the abort.
    if (connected_) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return aborted_; });
    }
    mesh_.abandon();
    update([&] { queue_.clear(); });
    mesh_.disconnect();
  }

  void push(const at::Tensor& tensor, const host_operation& operation) {
    update([&] {
      if (!aborted_ && !failure_)
        queue_.push_back({tensor, operation});
    });
  }

  /// Waits until the mesh is connected and nothing is queued.
  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return aborted_ || failure_ || (connected_ && queue_.empty()); });
    if (aborted_)
      throw interrupted();
    if (failure_)
      std::rethrow_exception(failure_);
  }

  int unreached_rank() const { return mesh_.unreached(); }

  void abort() {
    update([&] { aborted_ = true; });
    mesh_.interrupt();
  }

  /// After `abort`: waits until the thread has let go of every tensor.
  void release() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return queue_.empty(); });
  }

private:
  struct queued {
    at::Tensor keeps_bytes_alive;
    host_operation operation;
  };

  template <class Change>
  void update(const Change& change) {
    {
      const std::lock_guard lock(mutex_);
      change();
    }
    changed_.notify_all();
  }

  host_operation next_operation() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return aborted_ || !queue_.empty(); });
    if (aborted_)
      throw interrupted();
    return queue_.front().operation;
  }

  gloo_mesh mesh_;
  gloo_collectives collectives_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<queued> queue_;
  std::exception_ptr failure_;
  bool connected_ = false;
  bool aborted_ = false;
};

class gloo_communicator final : public host_communicator {
public:
  explicit gloo_communicator(const communicator_options& options)
      : host_communicator(options), engine_(std::make_shared<gloo_engine>(options)) {}

  // Unlike NCCL's, a torn-down connection gives its peers an error and never junk.
  ~gloo_communicator() override { engine_->abort(); }

  bool overlaps() const override { return true; }
  int unreached_rank() const override { return engine_->unreached_rank(); }

private:
  void do_connect(const std::shared_ptr<rendezvous>& keys) override {
    std::thread(&gloo_engine::serve, engine_, std::weak_ptr(keys)).detach();
    engine_->wait();
  }
  void do_all_reduce(const at::Tensor& tensor, reduction how) override {
    engine_->push(tensor, host_operation::all_reduce(tensor, how));
  }
  void do_broadcast(const at::Tensor& tensor, int root) override {
    engine_->push(tensor, host_operation::broadcast(tensor, root));
  }
  void do_wait() override { engine_->wait(); }
  void do_abort() override { engine_->abort(); }
  void do_close() override { engine_->release(); }

  std::shared_ptr<gloo_engine> engine_;
};

} // namespace

std::shared_ptr<communicator> make_gloo_communicator(const communicator_options& options) {
  return std::make_shared<gloo_communicator>(options);
}

} // namespace troupe
