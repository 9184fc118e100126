#include "model/trainer.hpp"

#include "config/errors.hpp"
#include "model/data/data_summary.hpp"
#include "model/evaluation_mode.hpp"
#include "model/feed/fixed_feed.hpp"
#include "model/feed/rows.hpp"
#include "model/feed/stream_feed.hpp"
#include "model/first_weights.hpp"
#include "model/identity.hpp"
#include "model/job_files.hpp"
#include "model/job_length.hpp"
#include "model/optimizer.hpp"
#include "model/recipe.hpp"
#include "model/reducer.hpp"
#include "model/registry.hpp"
#include "model/runtime.hpp"
#include "model/safetensors.hpp"
#include "model/saved_state.hpp"
#include "model/schedule.hpp"
#include "model/state_sync.hpp"
#include "model/tensor_file.hpp"
#include "model/timed_exchange.hpp"
#include "net/comm/cuda_loader.hpp"

#include <ATen/ATen.h>
#include <c10/core/DeviceGuard.h>
#include <torch/nn/module.h>

#include <cmath>

namespace troupe {
namespace {

int64_t divide_up(int64_t amount, int64_t divisor) {
  return (amount - 1) / divisor + 1;
}

void throw_if_ended(const communicator& world, const std::stop_token& stop) {
  if (world.fenced() || stop.stop_requested())
    throw interrupted();
}

bool is_given(const source& samples) {
  return !std::holds_alternative<std::monostate>(samples);
}

model build_for(job_settings& job, const std::optional<data_set>& files,
                const std::stop_token& stop) {
  auto built = build_model(job, facts_of(files), stop);
  if (is_given(built.train))
    return built;
  if (!files)
    throw input_error("the job has no training data; set data.train");
  if (built.classes > 0)
    check_classes(*files, built.classes);
  check_scales(*files);
  return built;
}

at::ScalarType first_real_type(const training_state& state) {
  const auto is_real = [](const named_tensor& item) { return item.tensor.is_floating_point(); };
  return std::ranges::find_if(state.state_dict(), is_real)->tensor.scalar_type();
}

bool has_batch_norm(const training_state& state) {
  return std::ranges::any_of(state.state_dict(), [](const named_tensor& item) {
    return item.name.ends_with("running_var");
  });
}

} // namespace

struct trainer::impl {
  explicit impl(const trainer_options& options)
      : job(options.job), warn(options.warn), device(device_at(options.device)),
        files(open_files(job, options.decoded)),
        micro_batch(job.micro_batch.value_or(
            divide_up(job.batch, job.exact ? job.shards : std::max(options.full_size, 1)))),
        built(build_for(job, files, options.stop)), state(*built.module, job.optimizer, device),
        sums(state, job, options.bucket_bytes),
        identity(describe_identity(job, files, built, state)) {
    const batch_format format{device, first_real_type(state), built.classes > 0};
    if (const auto* own = std::get_if<stream_source>(&built.train))
      stream.emplace(*own, options, device);
    else if (is_given(built.train))
      fixed.emplace(built.train, "train", job);
    else
      fixed.emplace(source_of(files->train, format), "train", job);
    if (is_given(built.test))
      held_out.emplace(built.test, "test", job);
    else if (files && files->test)
      held_out.emplace(source_of(*files->test, format), "test", job);
    total_steps = job_length(job, {fixed ? fixed->steps_per_epoch() : 0, stream.has_value()});
  }

  int64_t batch_size() const {
    return stream ? stream->batch_size() : fixed->batch_size(state.counters.step);
  }

  /// One of `parts` pieces of `whole`, or of fewer if a sample would be left alone.
  index_range piece_of(index_range whole, int64_t index, int64_t parts) const {
    parts = needs_pairs ? std::clamp<int64_t>(whole.size() / 2, 1, parts) : parts;
    return index < parts ? whole.part(index, parts) : index_range{whole.end, whole.end};
  }

  /// Takes samples from `fetch` to the model's device.
  template <class Fetch>
  batch load(const Fetch& fetch, const communicator& world, const std::stop_token& stop) const {
    throw_if_ended(world, stop);
    const timed_as loading(activity::data);
    batch input{.step = state.counters.step,
                .rank = world.rank(),
                .stop = stop,
                .tensors = call_user(stop, fetch)};
    for (auto& [name, tensor] : input.tensors) {
      if (tensor.device() != device)
        tensor = tensor.to(device, tensor.scalar_type(), /*non_blocking=*/!device.is_cpu());
      if (name == "inputs" || name == "targets")
        (name == "inputs" ? input.inputs : input.targets) = tensor;
    }
    return input;
  }

  /// Runs the model, with random numbers that follow from `seed`.
  model_output forward(const batch& input, uint64_t seed, const communicator& world) {
    auto output = call_user(input.stop, [&] {
      const random_stream numbers(seed, device);
      return built.forward(input);
    });
    throw_if_ended(world, input.stop);
    if (files)
      check_unchanged(*files); // The model may have read `model_context::files`.
    if (!output.loss.defined() || output.loss.numel() != 1 || !output.loss.is_floating_point())
      throw std::runtime_error("the model's loss must be one real number, the mean over its batch");
    state.audit();
    return output;
  }

  /// Adds the gradient of the samples at `positions` of the global batch, in even micro-batches.
  void learn(index_range positions, contribution share, const communicator& world,
             const std::stop_token& stop) {
    const auto step = state.counters.step;
    const auto parts = positions.size() == 0 ? 0 : divide_up(positions.size(), micro_batch);
    for (int64_t part = 0; part < parts; ++part) {
      const auto range = piece_of(positions, part, parts);
      if (range.size() == 0)
        break;
      std::optional<evaluation_mode> alone;
      if (needs_pairs && range.size() == 1)
        alone.emplace(built.module);
      const auto fetch = [&] {
        return stream ? stream->rows(range) : fixed->for_step(step, range);
      };
      // Tying the numbers to the samples' place, not to a rank, is what makes dropout exact.
      const auto seed =
          mix_seed({job.seed, static_cast<uint64_t>(step), static_cast<uint64_t>(range.begin)});
      const auto [loss, logits] = forward(load(fetch, world, stop), seed, world);
      if (step == 0 && !loss.requires_grad())
        warn("the first step's loss depends on no parameter that needs a gradient, so it trains "
             "nothing");
      if (step == 0 && built.classes > 0 && held_out && !logits.defined())
        warn("the model has classes but returned no logits; scoring the held-out data will need "
             "them");
      const auto weight = static_cast<double>(range.size()) / static_cast<double>(batch_size());
      sums.backward(loss, {weight, share.shard, share.last && range.end == positions.end});
    }
  }

  /// Whether, in exact mode, no rank has more than one micro-batch in a step.
  bool one_pass_each(const communicator& world) const {
    return job.shards <= world.size() && divide_up(job.batch, job.shards) <= micro_batch;
  }

  /// Does this rank's part of the step. The first that has samples ends with the buffers that
  /// all will take.
  void learn_share(const communicator& world, const std::stop_token& stop) {
    if (stream)
      return learn(stream->own_positions(), {}, world, stop);
    const index_range whole = {0, batch_size()};
    if (!job.exact)
      return learn(piece_of(whole, world.rank(), world.size()), {}, world, stop);
    // Every shard starts from the same buffers. Going backwards leaves shard 0's on rank 0.
    const auto mine = index_range{0, job.shards}.part(world.rank(), world.size());
    for (auto shard = mine.end - 1; shard >= mine.begin; --shard) {
      const bool last = shard == mine.begin;
      learn(piece_of(whole, shard, job.shards), {.shard = static_cast<int>(shard), .last = last},
            world, stop);
      if (!last)
        state.restore_buffers();
    }
  }

  /// Sets `score` to the summed loss and the right answers of the held-out samples in `range`.
  void grade(index_range range, const at::Tensor& score, const communicator& world,
             const std::stop_token& stop) {
    auto input = load([&] { return held_out->in_order(range); }, world, stop);
    input.training = false;
    const auto seed = mix_seed({job.seed, static_cast<uint64_t>(range.begin)});
    const auto output = forward(input, seed, world);
    state.restore_buffers();
    score[0].add_(output.loss.reshape({}), range.size());
    if (built.classes == 0)
      return;
    if (!output.logits.defined() ||
        output.logits.sizes() != at::IntArrayRef{range.size(), built.classes})
      throw std::runtime_error(
          c10::str("the model's logits must have the shape [samples, ", built.classes, "]"));
    if (!input.targets.defined() || input.targets.numel() != range.size())
      throw std::runtime_error("a classifier's test source must give \"targets\", one label for "
                               "each sample; or leave the model's classes at 0");
    score[1].add_(output.logits.argmax(1).eq(input.targets.reshape({-1})).sum());
  }

  /// Starts something that `park` may have to undo.
  void open() {
    invariant(holds, "only a holder trains or evaluates");
    require_parked();
    state.save_buffers();
    unfinished = true;
  }

  void require_parked() const { invariant(!unfinished, "park follows an unfinished step"); }

  job_settings job;
  std::function<void(const std::string&)> warn;
  at::Device device;
  std::optional<data_set> files;
  int64_t micro_batch; ///< The most samples in one forward pass.
  model built;
  training_state state;
  reducer sums;
  std::string identity;
  /// Batch norm fails on one sample, unless the job was laid out for that.
  bool needs_pairs = micro_batch > 1 && has_batch_norm(state);
  std::optional<fixed_feed> fixed; ///< The training samples, unless they come from the next.
  std::optional<stream_feed> stream;
  std::optional<fixed_feed> held_out;
  int64_t total_steps = 0;
  bool holds = false;
  bool unfinished = false;
  lent_tensors lent;
};

trainer::trainer(const trainer_options& options) {
  // Initial weights must not depend on the node's share of threads.
  tune_for_training(options.job.threads.value_or(1), options.job.exact && options.device >= 0);
  const c10::DeviceGuard on_device(device_at(options.device));
  impl_ = std::make_unique<impl>(options);
}

trainer::~trainer() {
  const auto device = impl_->device;
  impl_.reset();
  release_free_memory(device);
}

int64_t trainer::total_steps() const {
  return impl_->total_steps;
}

std::string trainer::identity() const {
  return impl_->identity;
}

std::optional<int64_t> trainer::held_step() const {
  return impl_->holds ? std::optional(impl_->state.counters.step) : std::nullopt;
}

void trainer::sync(communicator& world, const sync_plan& plan) {
  auto& self = *impl_;
  self.require_parked();
  const c10::DeviceGuard on_device(self.device);
  tune_for_training(self.job.exact ? self.job.threads.value_or(1) : plan.threads,
                    self.job.exact && !self.device.is_cpu());
  const bool behind = held_step() != plan.step;
  if (!plan.transfer) {
    invariant(!behind, "a member that is behind is sent the state");
    return;
  }
  invariant(world.rank() != plan.source || self.state.counters.step == plan.step,
            "the source has the step that it is said to have");
  if (behind && world.rank() == plan.source)
    load_first_weights(self.job, self.files, self.state.state_dict());
  require_same_identity(world, plan.source, self.identity, self.device, self.lent);
  transfer_state(world, plan.source, behind, self.state, self.lent);
  self.holds = true;
  self.lent.clear();
}

bool trainer::has_next_step(communicator& world, const std::stop_token& stop) {
  auto& self = *impl_;
  const auto step = self.state.counters.step;
  if (step >= self.total_steps)
    return false;
  const c10::DeviceGuard on_device(self.device);
  return !self.stream || self.stream->gather(step, world, stop, self.lent);
}

step_result trainer::step(communicator& world, const std::stop_token& stop) {
  auto& self = *impl_;
  auto& state = self.state;
  const c10::DeviceGuard on_device(self.device);
  const at::AutoGradMode with_grad(true);
  throw_if_ended(world, stop);
  self.open();
  self.sums.begin(world, self.one_pass_each(world));
  self.learn_share(world, stop);
  timed_exchange(world, self.device, [&] {
    self.sums.start_rest();
    // A copy, unlike a mean, suits integers and constants too.
    if (state.buffer_bytes().numel() > 0)
      world.start_broadcast(state.buffer_bytes(),
                            self.stream ? self.stream->first_rank_with_samples() : 0);
  });

  // The step commits: nothing from here on waits for another member.
  const auto& reduced = self.sums.result();
  const bool finite = std::isfinite(reduced.loss) && std::isfinite(reduced.gradient_norm);
  auto& counters = state.counters;
  if (finite)
    apply_update(state, self.sums.gradients(), reduced, self.job.optimizer,
                 learning_rate(self.job.optimizer, counters.step, self.total_steps));
  else
    state.restore_buffers();
  const auto result = counters.count(reduced.loss, self.batch_size(), finite);
  self.unfinished = false;
  counters.require_sound(self.job, self.total_steps);
  return result;
}

std::optional<evaluation> trainer::evaluate(communicator& world, const std::stop_token& stop,
                                            const std::function<void()>& alive) {
  auto& self = *impl_;
  if (!self.held_out)
    return std::nullopt;
  const c10::DeviceGuard on_device(self.device);
  const at::NoGradGuard no_grad;
  const evaluation_mode mode(self.built.module);
  self.open();
  // Each batch has a row that only one rank fills, so the totals do not depend on who did what.
  const index_range whole = {0, self.held_out->size()};
  const auto batches = divide_up(whole.size(), self.micro_batch);
  const auto scores =
      self.lent.add(at::zeros({batches, 2}, at::device(self.device).dtype(at::kDouble)));
  for (int64_t index = world.rank(); index < batches; index += world.size()) {
    self.grade(whole.part(index, batches), scores[index], world, stop);
    if (alive)
      alive();
  }
  world.start_all_reduce(scores);
  world.wait();
  self.lent.clear();
  self.unfinished = false;

  const auto means = scores.cpu().cumsum(0)[-1].div(whole.size());
  evaluation result{.loss = means[0].item<double>()};
  if (self.built.classes > 0)
    result.accuracy = means[1].item<double>();
  return result;
}

void trainer::park() {
  auto& self = *impl_;
  const c10::DeviceGuard on_device(self.device);
  if (!self.device.is_cpu())
    drain_device(self.device.index());
  if (std::exchange(self.unfinished, false)) {
    self.state.restore_buffers();
    self.sums.clear();
  }
  self.lent.clear();
}

std::string trainer::export_model() const {
  impl_->require_parked();
  return write_tensors(impl_->state.state_dict(), {{"format", "pt"}});
}

std::string trainer::export_state() const {
  impl_->require_parked();
  invariant(impl_->holds, "only a holder has a state to save");
  return save_state(impl_->state, impl_->identity, to_text(recipe_of(impl_->job, impl_->files)));
}

void trainer::import_state(std::string_view bytes) {
  impl_->require_parked();
  load_state(bytes, impl_->identity, impl_->total_steps, impl_->state);
  impl_->holds = true;
}

} // namespace troupe
