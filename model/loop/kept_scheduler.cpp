// libtorch's schedulers count their steps where nobody can ask, and an optimizer does not know
// them. So programs are linked with --wrap, which sends their steps through this file.
#include "model/loop/kept_scheduler.hpp"

#include "base/errors.hpp"

#include <ATen/ATen.h>
#include <torch/optim/schedulers/lr_scheduler.h>

namespace troupe {
namespace {

thread_local const std::vector<const void*>* kept_schedulers = nullptr;

struct counting_scheduler : torch::optim::LRScheduler {
  static unsigned& count_of(LRScheduler& any) { return any.*&counting_scheduler::step_count_; }
};

} // namespace

std::unique_ptr<kept_item> keep_scheduler(const std::string& name,
                                          torch::optim::LRScheduler& scheduler) {
  auto& count = counting_scheduler::count_of(scheduler);
  return keep_custom(
      name,
      {[&count] { return tensor_map{{"steps", at::scalar_tensor(int64_t{count}, at::kLong)}}; },
       [&count](const tensor_map& saved) {
         count = static_cast<unsigned>(kept_tensor(saved, "steps").item<int64_t>());
       }});
}

only_schedulers::only_schedulers(const std::vector<const void*>& kept) {
  kept_schedulers = &kept;
}

only_schedulers::~only_schedulers() {
  kept_schedulers = nullptr;
}

void real_step(void* scheduler) asm("__real__ZN5torch5optim11LRScheduler4stepEv");
void checked_step(void* scheduler) asm("__wrap__ZN5torch5optim11LRScheduler4stepEv");
void real_plateau_step(void* scheduler, float metric) asm(
    "__real__ZN5torch5optim26ReduceLROnPlateauScheduler4stepEf");
void checked_plateau_step(void* scheduler, float metric) asm(
    "__wrap__ZN5torch5optim26ReduceLROnPlateauScheduler4stepEf");

void checked_step(void* scheduler) {
  if (kept_schedulers != nullptr && std::ranges::count(*kept_schedulers, scheduler) == 0)
    throw training_error("a scheduler is not kept, so newcomers and --resume would start its "
                         "schedule afresh; add loop.keep(\"scheduler\", scheduler)");
  real_step(scheduler);
}

void checked_plateau_step(void* scheduler, float metric) {
  if (kept_schedulers != nullptr)
    throw training_error("the state of a ReduceLROnPlateauScheduler is private, so newcomers and "
                         "--resume would lack it; keep the best loss and a count with loop.keep, "
                         "and set the rate by those");
  real_plateau_step(scheduler, metric);
}

} // namespace troupe
