#include "model/trainer.hpp"

#include "config/errors.hpp"
#include "model/first_weights.hpp"
#include "model/runtime.hpp"
#include "model/tensor_file.hpp"
#include "model/timed_exchange.hpp"
#include "model/training_core.hpp"

#include <ATen/ATen.h>
#include <c10/core/DeviceGuard.h>

namespace troupe {
namespace {

/// Whether, in exact mode, no rank has more than one micro-batch in a step.
bool one_pass_each(const training_core& core, int ranks) {
  const auto largest_shard = index_range{0, core.job.batch}.part(0, core.job.shards).size();
  return core.job.shards <= ranks && largest_shard <= core.micro_batch;
}

void level_states(training_core& self, communicator& world, const sync_plan& plan) {
  const bool behind = self.held_step() != plan.step;
  invariant(world.rank() != plan.source || self.state->counters.step == plan.step,
            "the source has the step that it is said to have");
  if (behind && world.rank() == plan.source)
    load_first_weights(self.job, self.files, self.state->state_dict());
  require_same_identity(world, plan.source, self.identity, self.device, self.lent);
  transfer_state(world, plan.source, behind, *self.state, self.lent);
  self.holds = true;
  self.lent.clear();
}

} // namespace

trainer::trainer(const trainer_options& options) {
  // Initial weights must not depend on the node's share of threads.
  tune_for_training(options.job.threads.value_or(1), options.job.exact && options.device >= 0);
  const auto device = device_at(options.device);
  const c10::DeviceGuard on_device(device);
  // The device may have no room for a model until that is split.
  const bool whole = part_weights(options.job).empty();
  core_ = std::make_unique<training_core>(options, whole ? device : at::kCPU);
  if (whole)
    core_->sums = std::make_unique<reducer>(*core_->state, core_->job, options.bucket_bytes);
}

trainer::~trainer() {
  const auto device = core_->device;
  core_.reset();
  release_free_memory(device);
}

int64_t trainer::total_steps() const {
  return core_->total_steps;
}

std::string trainer::identity() const {
  return core_->identity;
}

std::optional<int64_t> trainer::held_step() const {
  return core_->held_step();
}

void trainer::sync(communicator& world, const sync_plan& plan) {
  auto& self = *core_;
  self.require_parked();
  const c10::DeviceGuard on_device(self.device);
  self.tune(plan);
  if (plan.transfer)
    level_states(self, world, plan);
  invariant(held_step() == plan.step, "a member that is behind is sent the state");
  self.sums->expose_to(world);
}

bool trainer::has_next_step(communicator& world, const std::stop_token& stop) {
  auto& self = *core_;
  const auto step = self.state->counters.step;
  if (step >= self.total_steps)
    return false;
  const c10::DeviceGuard on_device(self.device);
  return !self.stream || self.stream->gather(step, world, stop, self.lent);
}

step_result trainer::step(communicator& world, const std::stop_token& stop) {
  auto& self = *core_;
  const work_scope scope{world, stop};
  const c10::DeviceGuard on_device(self.device);
  const at::AutoGradMode with_grad(true);
  scope.throw_if_ended();
  self.open();
  self.sums->begin(world, one_pass_each(self, world.size()));
  const batch_sharer sharer{world.rank(), world.size()};
  self.learn_share(sharer, scope);
  const auto start = [&] {
    self.sums->start_rest();
    // A copy, unlike a mean, suits integers and constants too.
    if (const auto& buffers = self.state->buffer_bytes(); buffers.numel() > 0)
      world.start_broadcast(buffers, self.stream ? self.stream->first_rank_with_samples() : 0);
  };
  timed_exchange(world, self.device, start, [&] {
    if (!self.device.is_cpu())
      self.sums->queue_result();
    if (!self.device.is_cpu() && self.job.optimizer.clip > 0)
      self.sums->share_result();
    if (world.overlaps())
      self.load_ahead(sharer, scope);
  });
  return self.commit(self.sums->result());
}

std::optional<evaluation> trainer::evaluate(communicator& world, const std::stop_token& stop,
                                            const std::function<void()>& alive) {
  const work_scope scope{world, stop};
  const auto pass = [&](index_range range) { return core_->pass_held_out(range, scope); };
  return core_->evaluate({{world.rank(), world.size()}, true, pass, alive}, scope);
}

void trainer::park() {
  core_->park();
}

file_bytes trainer::export_model() const {
  core_->require_parked();
  return write_tensors(core_->state->state_dict(), {{"format", "pt"}});
}

file_bytes trainer::export_state() const {
  return core_->export_state();
}

void trainer::import_state(std::string_view bytes) {
  core_->import_state(bytes);
}

} // namespace troupe
