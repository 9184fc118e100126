// The real worker actor with a learner that does nothing, in place of libtorch. A thousand of them
// fit on one machine, and put the load of a large cluster on the supervisor. As the model
// "counter", it makes empty steps at a pace that no real model reaches.
#include "actors/worker/worker_process.hpp"
#include "model/learner.hpp"
#include "model/tracing.hpp"
#include "net/comm/cuda_loader.hpp"
#include "net/comm/link_check.hpp"

#include <condition_variable>
#include <mutex>
#include <thread>

namespace troupe {
namespace {

class no_communicator final : public communicator {
public:
  using communicator::communicator;

  bool overlaps() const override { return false; }

private:
  void do_connect(const std::shared_ptr<rendezvous>& /*keys*/) override {}
  void do_all_reduce(const at::Tensor& /*tensor*/, reduction /*how*/) override {}
  void do_broadcast(const at::Tensor& /*tensor*/, int /*root*/) override {}
  void do_wait() override {}
  void do_abort() override {}
  void do_close() override {}
  std::shared_ptr<communicator> make_branch(const communicator_options& options) const override {
    return make_communicator(options);
  }
};

class idle_learner final : public learner {
public:
  explicit idle_learner(bool counts) : counts_(counts) {}

  int64_t total_steps() const override { return counts_ ? endless_steps : 1; }
  std::string identity() const override { return {}; }
  std::optional<int64_t> held_step() const override { return step_; }
  void sync(communicator& /*world*/, const sync_plan& plan) override { step_ = plan.step; }
  void park() override {}
  file_bytes export_model() const override { return {}; }
  file_bytes export_state() const override { return {}; }
  void import_state(std::string_view /*bytes*/) override {}

  bool has_next_step(communicator& /*world*/, const std::stop_token& /*stop*/) override {
    return true;
  }

  step_result step(communicator& /*world*/, const std::stop_token& stop) override {
    if (counts_ && !stop.stop_requested()) {
      const int64_t done = step_.value_or(0) + 1;
      step_ = done;
      if (done % 32 == 0)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      return {done, 1 / static_cast<double>(done), 1};
    }
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait(lock, stop, [] { return false; });
    throw interrupted();
  }

  std::optional<evaluation> evaluate(communicator& /*world*/, const std::stop_token& /*stop*/,
                                     const std::function<void()>& /*alive*/) override {
    return {};
  }

private:
  bool counts_;
  std::optional<int64_t> step_;
};

} // namespace

// As on the real back ends, every member fetches a key that rank 0 has put.
void communicator::connect(const std::shared_ptr<rendezvous>& keys) {
  if (rank() == 0)
    keys->put("id", std::string(128, 'x'));
  else
    keys->get("id");
}

std::optional<communication_error> communicator::poll_failure() {
  return do_poll_failure();
}

void communicator::fence() {
  fenced_ = true;
}

void communicator::abort() {
  fence();
}

void communicator::close() {}

std::shared_ptr<communicator> make_communicator(const communicator_options& options) {
  return std::make_shared<no_communicator>(options);
}

void load_cuda(const std::filesystem::path& /*module*/) {}

std::optional<gpu_fault> find_gpu_fault(int /*device*/) {
  return std::nullopt;
}

void check_links(const communicator_options& /*own*/, const std::vector<int>& /*unit_starts*/,
                 const std::shared_ptr<rendezvous>& /*keys*/, const std::stop_token& /*aborted*/,
                 std::chrono::milliseconds /*patience*/) {}

std::vector<trace_span> trace_of(const std::string& /*name*/, const std::function<void()>& work) {
  work();
  return {};
}

void with_learner(const trainer_options& options, const std::function<void(learner&)>& use) {
  idle_learner idle(options.job.model == "counter");
  use(idle);
}

} // namespace troupe

int main() {
  return troupe::run_worker_process({});
}
