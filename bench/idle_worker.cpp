// The real worker actor with a trainer that does nothing, in place of libtorch. A thousand of them
// fit on one machine, and put the load of a large cluster on the supervisor.
#include "actors/worker_main.hpp"
#include "model/trainer.hpp"
#include "net/comm/cuda_loader.hpp"

#include <condition_variable>
#include <mutex>

namespace troupe {
namespace {

class no_communicator final : public communicator {
public:
  using communicator::communicator;

  bool overlaps() const override { return false; }
  void close() override {}

private:
  void do_connect(const std::shared_ptr<rendezvous>& /*keys*/) override {}
  void do_all_reduce(const at::Tensor& /*tensor*/, reduction /*how*/) override {}
  void do_broadcast(const at::Tensor& /*tensor*/, int /*root*/) override {}
  void do_wait() override {}
  void do_abort() override {}
};

} // namespace

// As on the real back ends, every member fetches a key that rank 0 has put.
void communicator::connect(const std::shared_ptr<rendezvous>& keys) {
  if (rank() == 0)
    keys->put("id", std::string(128, 'x'));
  else
    keys->get("id");
}

void communicator::abort() {
  fence();
}

std::shared_ptr<communicator> make_communicator(const communicator_options& options) {
  return std::make_shared<no_communicator>(options);
}

void load_cuda(const std::filesystem::path& /*module*/) {}

struct trainer::impl {
  std::optional<int64_t> step;
};

trainer::trainer(const trainer_options& /*options*/) : impl_(std::make_unique<impl>()) {}
trainer::~trainer() = default;
int64_t trainer::total_steps() const {
  return 1;
}
uint32_t trainer::identity() const {
  return 1;
}
std::optional<int64_t> trainer::held_step() const {
  return impl_->step;
}
void trainer::sync(communicator& /*world*/, const sync_plan& plan) {
  impl_->step = plan.step;
}
void trainer::park() {}
std::string trainer::export_model() const {
  return {};
}
std::string trainer::export_state() const {
  return {};
}
void trainer::import_state(std::string_view /*bytes*/) {}

step_result trainer::step(communicator& /*world*/, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait(lock, stop, [] { return false; });
  throw interrupted();
}

std::optional<evaluation> trainer::evaluate(communicator& /*world*/,
                                            const std::stop_token& /*stop*/,
                                            const std::function<void()>& /*alive*/) {
  return {};
}

} // namespace troupe

int main() {
  return troupe::run_worker();
}
