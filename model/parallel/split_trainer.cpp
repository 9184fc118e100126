#include "model/parallel/split_trainer.hpp"

#include "config/errors.hpp"
#include "config/text.hpp"
#include "model/first_weights.hpp"
#include "model/parallel/split_linear.hpp"
#include "model/parallel/towers.hpp"
#include "model/saved_state.hpp"
#include "model/tensor_file.hpp"
#include "model/timed_exchange.hpp"

#include <ATen/ATen.h>
#include <c10/core/DeviceGuard.h>

#include <cmath>

namespace troupe {

split_trainer::split_trainer(const trainer_options& options)
    : trainer(options), bucket_bytes_(options.bucket_bytes),
      parts_(static_cast<int>(part_weights(options.job).size())) {
  const auto& self = core();
  const std::string key = self.job.towers.empty() ? "job.tensor-parallel" : "job.towers";
  try {
    if (self.stream)
      throw input_error("the parts of a model need the same samples, which a stream cannot give");
    if (!self.job.towers.empty()) {
      towers_ = choose_towers(self.built, self.job);
      cuts_ = cuts_by_child(self.state->state_dict(), names_of_towers(towers_));
    } else if (self.built.split.empty()) {
      throw input_error("the model " + in_quotes(self.job.model) +
                        " has no layers to split; its factory must name them in model::split");
    } else {
      layers_ = match_plan(*self.built.module, self.built.split, parts_);
      cuts_ = cuts_of(layers_);
    }
  } catch (const input_error& error) {
    throw input_error(key + ": " + error.what());
  }
}

void split_trainer::sync(communicator& world, const sync_plan& plan) {
  auto& self = core();
  self.require_parked();
  const bool has_part = self.sums != nullptr;
  invariant(!has_part || (plan.mesh.part == seat_.part && !plan.mesh.from_whole),
            "a member keeps its part");
  const c10::DeviceGuard on_device(self.device);
  self.tune(plan);
  seat_ = plan.mesh;
  whole_.reset();
  if (plan.transfer)
    require_same_identity(world, plan.source, self.identity, self.device, self.lent);
  if (seat_.from_whole)
    share_whole_state(world, plan.source);
  if (!has_part)
    keep_part();
  connect_branches(world);
  if (plan.transfer && !seat_.from_whole)
    catch_up(plan);
  invariant(held_step() == plan.step, "a sync brings every member level");
  prepared_.reset();
  self.lent.clear();
}

void split_trainer::share_whole_state(communicator& world, int source) {
  auto& self = core();
  const bool sends = world.rank() == source;
  if (sends && !self.holds)
    load_first_weights(self.job, self.files, self.state->state_dict());
  const auto bytes =
      share_bytes(world, source, sends ? save_state(*self.state, self.identity, "") : "", true,
                  self.device, self.lent);
  if (!sends)
    self.import_state(bytes);
  self.holds = true;
}

void split_trainer::keep_part() {
  auto& self = core();
  const whole_state whole(*self.state);
  if (has_towers()) {
    for (const auto& [name, tensor] : self.state->state_dict())
      if (const auto cut = cuts_.find(name); cut != cuts_.end())
        tensor.set_data(cut->second.piece(tensor.detach(), seat_.part));
  } else {
    split_layers(layers_,
                 {seat_.part, parts_, [this]() -> collectives& { return replica_peers_.value(); }});
  }
  self.state = whole.part(*self.built.module, self.job.optimizer, self.device, cuts_, seat_.part);
  self.sums = std::make_unique<reducer>(*self.state, self.job, bucket_bytes_);
}

void split_trainer::connect_branches(communicator& world) {
  const auto device = core().device;
  all_peers_.emplace(world, device);
  twins_ = &world.branch("part " + std::to_string(seat_.part), seat_.twin, seat_.twins,
                         seat_.twins_on_one_node);
  replica_ = nullptr;
  // Towers need a replica only to collect their tensors.
  if (seat_.twin >= (has_towers() ? 1 : seat_.replicas))
    return;
  replica_ = &world.branch("replica " + std::to_string(seat_.twin), seat_.part, parts_,
                           seat_.replica_on_one_node);
  replica_peers_.emplace(*replica_, device);
}

void split_trainer::catch_up(const sync_plan& plan) {
  auto& self = core();
  all_peers_->broadcast(at::from_blob(&last_norm_, {1}, at::kDouble), plan.source);
  if (self.holds && held_step() != plan.step) {
    invariant(prepared_ && held_step() == plan.step - 1,
              "all had prepared a step that one applied");
    self.open();
    self.state->buffer_bytes().copy_(prepared_->buffers);
    commit_prepared();
  }
  if (seat_.source_twin >= 0)
    transfer_state(*twins_, seat_.source_twin, !self.holds, *self.state, self.lent);
  self.holds = true;
}

step_result split_trainer::step(communicator& world, const std::stop_token& stop) {
  auto& self = core();
  const work_scope scope{world, stop};
  const c10::DeviceGuard on_device(self.device);
  const at::AutoGradMode with_grad(true);
  scope.throw_if_ended();
  whole_.reset();
  self.open();
  self.sums->begin(world, false, {twins_, !has_towers() && seat_.part != 0});
  if (has_towers())
    tower_pass{self, towers_, seat_, *all_peers_, scope}.learn();
  else if (replica_ != nullptr)
    self.learn_share({seat_.twin, seat_.replicas}, scope);
  timed_exchange(world, self.device, [&] {
    if (const auto& buffers = self.state->buffer_bytes(); buffers.numel() > 0)
      twins_->start_broadcast(buffers, 0);
    self.sums->start_rest();
  });
  prepared_ = {self.sums->result()};
  last_norm_ = agree_on_norm(prepared_->reduced);
  return commit_prepared();
}

/// No member gets past this before all have reached it.
double split_trainer::agree_on_norm(const reduced_step& reduced) {
  // Of each part, and then of what is common to all. One member measures each for all the others,
  // which add nothing unless theirs is not finite.
  std::vector<double> squares(static_cast<size_t>(parts_) + 1);
  squares[static_cast<size_t>(seat_.part)] = reduced.part_squares * (seat_.twin == 0 ? 1 : 0);
  squares.back() = std::pow(reduced.gradient_norm, 2) * (all_peers_->rank() == 0 ? 1 : 0);
  all_peers_->all_reduce(at::from_blob(squares.data(), {parts_ + 1}, at::kDouble));
  return std::sqrt(std::accumulate(squares.begin(), squares.end() - 1, squares.back()));
}

step_result split_trainer::commit_prepared() {
  auto reduced = std::exchange(prepared_, {}).value().reduced;
  reduced.gradient_norm = last_norm_;
  return core().commit(reduced);
}

std::optional<evaluation> split_trainer::evaluate(communicator& world, const std::stop_token& stop,
                                                  const std::function<void()>& alive) {
  auto& self = core();
  const work_scope scope{world, stop};
  if (has_towers()) {
    const tower_pass towers{self, towers_, seat_, *all_peers_, scope};
    const auto pass = [&](index_range range) { return towers.run(range, false); };
    return self.evaluate({{}, world.rank() == 0, pass, alive}, scope);
  }
  const auto pass = [&](index_range range) { return self.pass_held_out(range, scope); };
  return self.evaluate({{seat_.twin, seat_.replicas}, seat_.part == 0, pass, alive}, scope);
}

void split_trainer::park() {
  auto& self = core();
  // The reducer keeps the gradients of a prepared step.
  const bool was_prepared = prepared_ && std::exchange(self.unfinished, false);
  self.park();
  if (was_prepared) {
    const c10::DeviceGuard on_device(self.device);
    prepared_->buffers = self.state->buffer_bytes().clone();
    self.state->restore_buffers();
  }
  all_peers_.reset();
  replica_peers_.reset();
}

void split_trainer::collect(communicator& /*world*/) {
  auto& self = core();
  if (seat_.twin != 0)
    return;
  const c10::DeviceGuard on_device(self.device);
  const timed_as copying(activity::saving);
  whole_ = collect_parts(*self.state, cuts_, *replica_, seat_.first_part, self.lent);
  self.lent.clear();
}

file_bytes split_trainer::export_model() const {
  return write_tensors(whole_state_dict(*core().state, whole_.value()), {{"format", "pt"}});
}

file_bytes split_trainer::export_state() const {
  return core().export_state(whole_.value());
}

} // namespace troupe
