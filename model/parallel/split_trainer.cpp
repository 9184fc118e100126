#include "model/parallel/split_trainer.hpp"

#include "base/text.hpp"
#include "model/parallel/split_linear.hpp"
#include "model/parallel/towers.hpp"
#include "model/tensors/first_weights.hpp"
#include "model/tensors/runtime.hpp"
#include "model/tensors/tensor_file.hpp"
#include "net/tensor/tensor_buffer.hpp"

#include <ATen/ATen.h>

#include <cmath>

namespace troupe {

split_trainer::split_trainer(const trainer_options& options)
    : training_core(options, false), bucket_bytes_(options.bucket_bytes),
      parts_(static_cast<int>(part_weights(options.job).size())) {
  const std::string key = job.towers.empty() ? "job.tensor-parallel" : "job.towers";
  try {
    if (stream)
      throw input_error("the parts of a model need the same samples, which a stream cannot give");
    if (!job.towers.empty()) {
      towers_ = choose_towers(built, job);
      cuts_ = cuts_by_child(state->state_dict(), names_of_towers(towers_));
    } else if (built.split.empty()) {
      throw input_error("the model " + in_quotes(job.model) +
                        " has no layers to split; its factory must name them in model::split");
    } else {
      layers_ = match_plan(*built.module, built.split, parts_);
      cuts_ = cuts_of(layers_);
    }
  } catch (const input_error& error) {
    throw input_error(key + ": " + error.what());
  }
}

void split_trainer::sync(communicator& world, const sync_plan& plan) {
  require_parked();
  const bool has_part = sums != nullptr;
  invariant(!has_part || (plan.mesh.part == seat_.part && !plan.mesh.from_whole),
            "a member keeps its part");
  const c10::DeviceGuard on_device(device);
  tune(plan);
  seat_ = plan.mesh;
  whole_.reset();
  if (plan.transfer)
    require_same_identity(world, plan.source, description);
  if (seat_.from_whole)
    share_whole_state(world, plan.source);
  if (!has_part) {
    keep_part();
    release_free_memory(device);
  }
  connect_branches(world);
  if (plan.transfer && !seat_.from_whole)
    catch_up(plan);
  invariant(held_step() == plan.step, "a sync brings every member level");
  prepared_.reset();
}

void split_trainer::share_whole_state(communicator& world, int source) {
  const bool sends = world.rank() == source;
  if (sends && !holds)
    load_first_weights(job, files, state->state_dict());
  transfer(world, source, true);
}

void split_trainer::keep_part() {
  const whole_state whole(*state);
  if (has_towers()) {
    for (const auto& [name, tensor] : state->state_dict())
      if (const auto cut = cuts_.find(name); cut != cuts_.end())
        tensor.set_data(cut->second.piece(tensor.detach(), seat_.part));
  } else {
    split_layers(layers_,
                 {seat_.part, parts_, [this]() -> collectives& { return model_peers_.value(); }});
  }
  state = whole.part(*built.module, job.optimizer, device, cuts_, seat_.part);
  sums = std::make_unique<reducer>(state->layout(), device, job, bucket_bytes_);
}

void split_trainer::connect_branches(communicator& world) {
  all_peers_.emplace(world, device);
  data_group_ = &world.branch("part " + std::to_string(seat_.part), seat_.data_rank,
                              seat_.data_size, seat_.data_group_on_one_node);
  model_group_ = nullptr;
  // Towers need a model group only to collect their tensors.
  if (seat_.data_rank >= (has_towers() ? 1 : seat_.model_groups))
    return;
  model_group_ = &world.branch("model group " + std::to_string(seat_.data_rank), seat_.part, parts_,
                               seat_.model_group_on_one_node);
  model_peers_.emplace(*model_group_, device);
}

void split_trainer::catch_up(const sync_plan& plan) {
  all_peers_->broadcast(at::from_blob(&last_norm_, {1}, at::kDouble), plan.source);
  if (holds && held_step() != plan.step) {
    invariant(prepared_ && held_step() == plan.step - 1,
              "all had prepared a step that one applied");
    open();
    state->buffer_bytes().copy_(prepared_->buffers);
    commit_prepared();
  }
  if (seat_.source_data_rank >= 0)
    transfer(*data_group_, seat_.source_data_rank, !holds);
  holds = true;
}

step_result split_trainer::step(communicator& world, const std::stop_token& stop) {
  const work_scope scope{world, stop};
  const c10::DeviceGuard on_device(device);
  const at::AutoGradMode with_grad(true);
  scope.throw_if_ended();
  whole_.reset();
  open();
  sums->begin(world, false, {data_group_, !has_towers() && seat_.part != 0});
  if (has_towers())
    tower_pass{*this, towers_, seat_, *all_peers_, scope}.learn();
  else if (model_group_ != nullptr)
    learn_share({seat_.data_rank, seat_.model_groups}, scope);
  if (const auto& buffers = state->buffer_bytes(); buffers.numel() > 0) {
    const timed_as peers(activity::waiting);
    data_group_->start_broadcast(buffer_of(buffers), 0);
  }
  prepared_ = {sums->finish()};
  last_norm_ = agree_on_norm(prepared_->reduced);
  return commit_prepared();
}

/// No member gets past this before all have reached it.
double split_trainer::agree_on_norm(const reduced_step& reduced) {
  // Of each part, and then of what is common to all. One member measures each for all the others,
  // which add nothing unless theirs is not finite.
  std::vector<double> squares(static_cast<size_t>(parts_) + 1);
  squares[static_cast<size_t>(seat_.part)] = reduced.part_squares * (seat_.data_rank == 0 ? 1 : 0);
  squares.back() = std::pow(reduced.gradient_norm, 2) * (all_peers_->rank() == 0 ? 1 : 0);
  all_peers_->all_reduce(at::from_blob(squares.data(), {parts_ + 1}, at::kDouble));
  return std::sqrt(std::accumulate(squares.begin(), squares.end() - 1, squares.back()));
}

step_result split_trainer::commit_prepared() {
  auto reduced = std::exchange(prepared_, {}).value().reduced;
  reduced.gradient_norm = last_norm_;
  return commit(reduced, sums->gradients());
}

std::optional<evaluation> split_trainer::evaluate(communicator& world, const std::stop_token& stop,
                                                  const std::function<void()>& alive) {
  const work_scope scope{world, stop};
  if (has_towers()) {
    const tower_pass towers{*this, towers_, seat_, *all_peers_, scope};
    const auto pass = [&](index_range range) { return towers.run(range, false); };
    return score({{}, world.rank() == 0, pass, alive}, scope);
  }
  const auto pass = [&](index_range range) { return pass_held_out(range, scope); };
  return score({{seat_.data_rank, seat_.model_groups}, seat_.part == 0, pass, alive}, scope);
}

void split_trainer::park() {
  // The reducer keeps the gradients of a prepared step.
  const bool was_prepared = prepared_ && std::exchange(unfinished, false);
  training_core::park();
  if (was_prepared) {
    const c10::DeviceGuard on_device(device);
    prepared_->buffers = state->buffer_bytes().clone();
    state->restore_buffers();
  }
  all_peers_.reset();
  model_peers_.reset();
}

void split_trainer::collect(communicator& /*world*/) {
  if (seat_.data_rank != 0)
    return;
  const c10::DeviceGuard on_device(device);
  const timed_as copying(activity::saving);
  whole_ = collect_parts(*state, cuts_, *model_group_, seat_.first_part);
}

file_bytes split_trainer::export_model() const {
  return write_tensors(whole_state_dict(*state, whole_.value()), {{"format", "pt"}});
}

file_part split_trainer::export_part(const state_share& share) const {
  return state_file(share, whole_.value());
}

} // namespace troupe
