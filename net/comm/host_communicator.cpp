#include "net/comm/host_collectives.hpp"
#include "net/comm/transport.hpp"

#include <condition_variable>
#include <deque>
#include <thread>

namespace troupe {
namespace {

/// Over shared memory an operation is all computing, so it runs at once on the calling thread.
/// Over TCP it is queued for a thread of the communicator's. A member alone has nothing to do.
class host_communicator final : public communicator {
public:
  explicit host_communicator(const communicator_options& options)
      : communicator(options),
        links_(options.kind == backend::tcp ? make_tcp_transport(options)
                                            : make_shared_memory_transport(options)),
        collectives_(*links_, options) {}

  // Unlike NCCL's, a torn-down link gives its peers an error and never junk.
  ~host_communicator() override { links_->interrupt(); }

  bool overlaps() const override { return options().kind == backend::tcp && size() > 1; }
  transport* host_transport() const override { return links_.get(); }
  int unreached_rank() const override { return links_->unreached_rank(); }

private:
  void do_connect(const std::shared_ptr<rendezvous>& keys) override {
    if (size() == 1)
      return;
    links_->connect(keys);
    collectives_.run({collective_kind::barrier});
  }

  std::shared_ptr<std::byte> do_allocate_shared(size_t bytes) override {
    return size() > 1 ? links_->allocate_shared(bytes) : nullptr;
  }

  void do_start(const collective& operation, bool awaited) override {
    if (size() == 1)
      return;
    if (!overlaps())
      return collectives_.run(operation);
    const std::lock_guard lock(mutex_);
    if (failure_)
      return;
    queue_.push_back(operation);
    if (awaited)
      return;
    if (!thread_.joinable())
      thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
    changed_.notify_all();
  }

  void serve(const std::stop_token& stop) {
    ::pthread_setname_np(::pthread_self(), "troupe-links");
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return !busy_ && !queue_.empty(); })) {
      run_queued(lock);
      changed_.notify_all();
    }
  }

  void do_wait(const condition& /*also*/) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !busy_; });
    run_queued(lock);
    if (failure_)
      std::rethrow_exception(failure_);
  }

  void run_queued(std::unique_lock<std::mutex>& lock) {
    busy_ = true;
    try {
      for (; !queue_.empty(); queue_.pop_front()) {
        const auto& next = queue_.front();
        lock.unlock();
        collectives_.run(next);
        lock.lock();
      }
    } catch (const std::exception&) {
      lock.lock();
      failure_ = std::current_exception();
      queue_.clear();
    }
    busy_ = false;
  }

  void do_abort() override { links_->interrupt(); }

  void do_close() override {
    thread_ = {};
    queue_.clear();
    links_->close();
  }

  std::unique_ptr<transport> links_;
  host_collectives collectives_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<collective> queue_;
  bool busy_ = false; ///< Whether a thread is running what is queued.
  std::exception_ptr failure_;
  std::jthread thread_;
};

} // namespace

std::shared_ptr<communicator> make_host_communicator(const communicator_options& options) {
  return std::make_shared<host_communicator>(options);
}

} // namespace troupe
