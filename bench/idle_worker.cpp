// The real worker actor with a learner that does nothing, in place of libtorch. A thousand of them
// fit on one machine, and put the load of a large cluster on the supervisor. As the model
// "counter", it makes empty steps at a pace that no real model reaches.
#include "actors/worker/worker_process.hpp"
#include "base/sleep.hpp"
#include "model/learner.hpp"
#include "model/tensors/tracing.hpp"

#include <thread>

namespace troupe {
namespace {

class no_communicator final : public communicator {
public:
  using communicator::communicator;

  bool overlaps() const override { return false; }

private:
  // As on the real back ends, every member fetches a key that rank 0 has put.
  void do_connect(const std::shared_ptr<rendezvous>& keys) override {
    if (rank() == 0)
      keys->put("id", std::string(128, 'x'));
    else
      keys->get("id");
  }
  void do_start(const collective& /*operation*/, bool /*awaited*/) override {}
  void do_wait(const condition& /*also*/) override {}
  void do_abort() override {}
  void do_close() override {}
};

class idle_learner final : public learner {
public:
  explicit idle_learner(bool counts) : counts_(counts) {}

  int64_t total_steps() const override { return counts_ ? endless_steps : 1; }
  std::string identity() const override { return {}; }
  std::optional<int64_t> held_step() const override { return step_; }
  void sync(communicator& /*world*/, const sync_plan& plan) override { step_ = plan.step; }
  void park() override {}
  file_bytes export_model() const override { return "idle"; }
  file_part export_part(const state_share& /*share*/) const override { return whole_file("idle"); }
  void import_part(const file_source& /*file*/, const state_share& /*share*/) override {}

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
    sleep_unless_stopped(stop);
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

// The linker's --wrap puts this in the place of `make_communicator`.
std::shared_ptr<communicator> make_idle(const communicator_options&) asm("__wrap_" WRAPPED_SYMBOL);

std::shared_ptr<communicator> make_idle(const communicator_options& options) {
  return std::make_shared<no_communicator>(options);
}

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
