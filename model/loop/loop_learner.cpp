#include "model/loop/loop_learner.hpp"

#include "model/feed/rows.hpp"
#include "model/loop/kept_scheduler.hpp"
#include "model/tensors/first_weights.hpp"
#include "model/tensors/progress.hpp"
#include "model/tensors/runtime.hpp"
#include "model/tensors/tensor_file.hpp"
#include "model/tensors/tensor_transfer.hpp"
#include "model/train/identity.hpp"
#include "model/train/saved_state.hpp"
#include "net/comm/cuda_loader.hpp"

#include <ATen/ATen.h>

#include <bit>

namespace troupe {
namespace {

/// Often at first and then seldom, since comparing reads the whole state.
bool is_time_to_compare(uint64_t steps_together) {
  return std::has_single_bit(steps_together) || (steps_together > 0 && steps_together % 1024 == 0);
}

bool has_large_weights(const loop_state& state) {
  size_t bytes = 0;
  for (const auto& item : state.state_dict())
    bytes += item.tensor.numel() * item.tensor.element_size();
  return bytes >= least_shared_weight_bytes;
}

/// Long tensors of real numbers are the same on all members. Others, such as an archive, may only
/// mean the same, and so are taken from one member.
tensors_to_save split_by_kind(std::vector<named_tensor> tensors) {
  constexpr int64_t least_elements = 4096;
  tensors_to_save sorted;
  for (auto& item : tensors) {
    const auto& tensor = item.tensor;
    const bool is_common = tensor.is_floating_point() && tensor.numel() >= least_elements &&
                           tensor.nbytes() % sizeof(double) == 0;
    (is_common ? sorted.common : sorted.own).push_back(std::move(item));
  }
  return sorted;
}

} // namespace

loop_learner::loop_learner(loop_plan& plan)
    : plan_(plan),
      identity_(describe_job(plan.job) + describe_files(plan.files) +
                identity_line("the loop's number of samples", std::to_string(plan.samples)) +
                plan.source_identity + plan.state.describe()),
      total_steps_(job_length(plan.job, plan.order ? plan.order->steps_per_epoch() : 0,
                              plan.done != nullptr)),
      is_large_(has_large_weights(plan.state)),
      exchange_(plan.job, plan.device, plan.bucket_bytes) {}

std::optional<int64_t> loop_learner::held_step() const {
  return holds_ ? std::optional(counters_.step) : std::nullopt;
}

void loop_learner::sync(communicator& world, const sync_plan& agreed) {
  require_parked();
  tune_for_training(agreed.threads, false);
  steps_together_ = 0;
  steps_alike_ = 0;
  completed_ = false;
  exchange_.reset();
  speeds_.restart();
  const bool behind = held_step() != agreed.step;
  if (!agreed.transfer)
    return invariant(!behind, "a member that is behind is sent the state");
  const bool sends = world.rank() == agreed.source;
  invariant(!sends || counters_.step == agreed.step,
            "the source has the step that it is said to have");
  if (behind && sends)
    load_first_weights(plan_.job, plan_.files, plan_.state.state_dict());
  require_same_identity(world, agreed.source, identity_);
  const auto all = split_by_kind(plan_.state.replicated());
  tensor_offer offer{all.common, state_metadata(counters_, identity_), all.common.size(), !holds_};
  offer.tensors.insert(offer.tensors.end(), all.own.begin(), all.own.end());
  const auto received = transfer_tensors(world, agreed.source, behind, offer);
  if (behind && !sends)
    adopt(received.metadata, received.tensors);
  holds_ = true;
}

bool loop_learner::has_next_step(communicator& /*world*/, const std::stop_token& stop) {
  return counters_.step < total_steps_ && !(plan_.done && call_user(stop, plan_.done));
}

running_step& loop_learner::open(communicator& world, const std::stop_token& stop,
                                 bool copies_all) {
  invariant(holds_, "only a holder trains or evaluates");
  require_parked();
  const bool regroups = steps_together_ == 0 && plan_.on_regroup;
  plan_.state.remember(copies_all || regroups);
  auto& current = unfinished_.emplace(
      plan_, exchange_, world,
      running_step::place{counters_.step, total_steps_, stop, &speeds_.dealt()});
  const auto seed = mix_seed(
      {plan_.job.seed, static_cast<uint64_t>(counters_.step), static_cast<uint64_t>(world.rank())});
  // If the step is skipped, so is what the hook did.
  if (regroups) {
    seed_generators(mix_seed({seed}), plan_.device);
    call_user(stop, [&] { plan_.on_regroup(current); });
  }
  seed_generators(seed, plan_.device);
  return current;
}

void loop_learner::end_passes(const running_step& current) {
  if (plan_.order)
    speeds_.end_passes(current.share(counters_.step).size(), current.share_limits());
}

void loop_learner::check_loss(running_step& current) {
  constexpr int steps_of_proof = 4;
  const auto& loss = current.own_loss();
  strays_.check(
      loss, [this](const at::Tensor& leaf) { return plan_.state.keeps(leaf); },
      "wrap its module, and register its layer with register_module");
  // One step in which the losses differ settles it for the generation.
  if (plan_.order || current.size() == 1 || std::cmp_not_equal(steps_alike_, steps_together_) ||
      steps_alike_ == steps_of_proof)
    return;
  const bool tells = loss.defined() && loss.requires_grad() && !current.has_exchanged();
  const auto own = tells ? loss.item<double>() : 0;
  std::array<double, 3> most = {own, -own, tells && std::isfinite(own) && own != 0 ? 0.0 : 1.0};
  current.all_reduce(at::from_blob(most.data(), {3}, at::kDouble), reduce_op::max);
  if (most[0] != -most[1] || most[2] > 0 || ++steps_alike_ < steps_of_proof)
    return;
  const std::string why =
      "all workers have the same loss in every step, so they do the work of one; draw the rows "
      "from step.samples(), or with libtorch's random numbers inside the step";
  // Hours of right results are no reason to fail.
  if (counters_.step >= steps_of_proof)
    return plan_.warn(why);
  throw training_error(why);
}

step_tally loop_learner::run_whole_step(running_step& current, const std::stop_token& stop) {
  plan_.state.gradients().begin_step();
  speeds_.begin_passes();
  const auto loss = call_user(stop, [&] { return plan_.body(current); });
  if (plan_.files)
    check_unchanged(*plan_.files);
  auto tally = current.close(loss);
  end_passes(current);
  check_loss(current);
  if (tally.finite && is_time_to_compare(steps_together_ + 1))
    plan_.state.require_level(current, counters_.step + 1);
  return tally;
}

// No collective can follow the update, so the members compare its results in the next step.
step_tally loop_learner::run_declared_step(running_step& current) {
  if (is_time_to_compare(steps_together_))
    plan_.state.require_level(current, counters_.step);
  speeds_.begin_passes();
  auto tally = current.forward_and_backward();
  end_passes(current);
  check_loss(current);
  if (plan_.files)
    check_unchanged(*plan_.files);
  holds_ = false; // An update that throws leaves half a step.
  if (tally.finite)
    current.update();
  holds_ = true;
  return tally;
}

step_result loop_learner::step(communicator& world, const std::stop_token& stop) {
  const only_schedulers kept(plan_.state.schedulers());
  auto& current = open(world, stop, !plan_.update);
  const auto tally = plan_.update ? run_declared_step(current) : run_whole_step(current, stop);
  // The step commits: nothing from here on waits for another member.
  if (tally.finite)
    ++steps_together_;
  else
    plan_.state.restore();
  unfinished_.reset();
  const auto result = counters_.count(tally.loss, tally.samples, tally.finite);
  counters_.require_sound(plan_.job, total_steps_);
  return result;
}

std::optional<evaluation> loop_learner::run_hook(communicator& world, const std::stop_token& stop,
                                                 const std::function<void(troupe::step&)>& hook,
                                                 bool evaluates) {
  if (!hook)
    return std::nullopt;
  auto& current = open(world, stop, true);
  std::optional<at::NoGradGuard> no_grad;
  if (evaluates) {
    no_grad.emplace();
    current.evaluate_modules();
  }
  call_user(stop, [&] { hook(current); });
  // The job must not go on while a member is still in its hook.
  current.barrier();
  const auto score = current.share_score();
  plan_.state.restore();
  unfinished_.reset();
  return score;
}

std::optional<evaluation> loop_learner::score_midway(communicator& world,
                                                     const std::stop_token& stop,
                                                     const std::function<void()>& /*alive*/) {
  return run_hook(world, stop, plan_.on_evaluate, true);
}

std::optional<evaluation> loop_learner::evaluate(communicator& world, const std::stop_token& stop,
                                                 const std::function<void()>& alive) {
  timed_collectives<> peers(world, plan_.device);
  plan_.state.require_level(peers, counters_.step);
  const auto held_out = score_midway(world, stop, alive);
  const auto last = run_hook(world, stop, plan_.on_finish, false);
  completed_ = true;
  return last ? last : held_out;
}

void loop_learner::park() {
  if (!plan_.device.is_cpu())
    drain_device(plan_.device.index());
  if (unfinished_) {
    unfinished_.reset();
    plan_.state.restore();
  }
  release_gpu_cache(plan_.device);
}

file_bytes loop_learner::export_model() const {
  require_parked();
  return write_tensors(plan_.state.state_dict(), {{"format", "pt"}});
}

file_part loop_learner::export_part(const state_share& share) const {
  require_parked();
  invariant(holds_, "only a holder has a state to save");
  auto all = split_by_kind(plan_.state.replicated());
  all.metadata = state_metadata(counters_, identity_);
  return write_part(std::move(all), share);
}

void loop_learner::import_part(const file_source& file, const state_share& /*share*/) {
  require_parked();
  const auto index = file.index(saved_subject);
  read_progress(index.metadata, identity_, total_steps_);
  tensor_map tensors;
  std::vector<landing> landings;
  landings.reserve(index.entries.size());
  for (const auto& [name, entry] : index.entries)
    landings.push_back(
        landing_for(entry, {0, tensors[name] = empty_tensor_for(entry, saved_subject)}));
  file.read(std::move(landings));
  adopt(index.metadata, tensors);
}

void loop_learner::adopt(const text_map& metadata, const tensor_map& tensors) {
  const auto counters = read_progress(metadata, identity_, total_steps_);
  plan_.state.adopt(tensors);
  counters_ = counters;
  holds_ = true;
}

} // namespace troupe
