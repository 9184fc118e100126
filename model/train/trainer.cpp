#include "model/train/trainer.hpp"

#include "model/tensors/first_weights.hpp"
#include "model/tensors/tensor_file.hpp"
#include "net/tensor/tensor_buffer.hpp"

namespace troupe {

trainer::trainer(const trainer_options& options) : training_core(options, true) {
  const c10::DeviceGuard on_device(device);
  sums = std::make_unique<reducer>(state->layout(), device, job, options.bucket_bytes);
}

void trainer::sync(communicator& world, const sync_plan& plan) {
  require_parked();
  const c10::DeviceGuard on_device(device);
  tune(plan);
  bring_level(world, plan);
  sums->expose_to(world);
}

void trainer::bring_level(communicator& world, const sync_plan& plan) {
  speeds_.restart();
  if (plan.transfer) {
    const bool behind = held_step() != plan.step;
    invariant(world.rank() != plan.source || state->counters.step == plan.step,
              "the source has the step that it is said to have");
    if (behind && world.rank() == plan.source)
      load_first_weights(job, files, state->state_dict());
    require_same_identity(world, plan.source, description);
    transfer(world, plan.source, behind);
  }
  invariant(held_step() == plan.step, "a member that is behind is sent the state");
}

step_result trainer::step(communicator& world, const std::stop_token& stop) {
  const c10::DeviceGuard on_device(device);
  return commit(find_gradient(world, stop), sums->gradients());
}

const reduced_step& trainer::find_gradient(communicator& world, const std::stop_token& stop) {
  const work_scope scope{world, stop};
  const at::AutoGradMode with_grad(true);
  scope.throw_if_ended();
  open();
  const auto largest_shard = index_range{0, job.batch}.part(0, job.shards).size();
  const bool one_pass_each =
      job.shards <= world.size() && largest_shard <= micro_batch && speeds_.dealt().are_even();
  speeds_.begin_passes();
  sums->begin(world, one_pass_each);
  const batch_sharer sharer{world.rank(), world.size(), &speeds_.dealt()};
  const auto share = learn_share(sharer, scope);
  const auto share_buffers = [&] {
    // A copy, unlike a mean, suits integers and constants too.
    if (const auto& buffers = state->buffer_bytes(); buffers.numel() > 0)
      world.start_broadcast(buffer_of(buffers), share.first_sharer);
  };
  const auto& reduced = sums->finish(share_buffers, [&] {
    if (world.overlaps())
      load_ahead(sharer, scope);
  });
  speeds_.end_passes(share.own_units, {share.all_units});
  return reduced;
}

std::optional<evaluation> trainer::evaluate(communicator& world, const std::stop_token& stop,
                                            const std::function<void()>& alive) {
  const work_scope scope{world, stop};
  const auto pass = [&](index_range range) { return pass_held_out(range, scope); };
  return score({{world.rank(), world.size()}, true, pass, alive}, scope);
}

holding trainer::held() const {
  size_t bytes = 0;
  for (const auto& row : state->rows(false))
    bytes += row.tensor.nbytes();
  return {.shares = bytes >= least_shared_weight_bytes};
}

file_bytes trainer::export_model() const {
  require_parked();
  return write_tensors(state->state_dict(), {{"format", "pt"}});
}

} // namespace troupe
