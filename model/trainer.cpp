#include "model/trainer.hpp"

#include "config/errors.hpp"
#include "model/batch_loader.hpp"
#include "model/data/sample_order.hpp"
#include "model/identity.hpp"
#include "model/optimizer.hpp"
#include "model/reducer.hpp"
#include "model/registry.hpp"
#include "model/runtime.hpp"
#include "model/safetensors.hpp"
#include "model/saved_state.hpp"
#include "model/schedule.hpp"
#include "model/state_sync.hpp"
#include "model/tensor_file.hpp"
#include "net/comm/cuda_loader.hpp"
#include "net/comm/fixed_point.hpp"

#include <ATen/ATen.h>
#include <c10/core/DeviceGuard.h>
#include <torch/nn/module.h>

#include <cmath>
#include <numeric>

namespace troupe {
namespace {

int64_t divide_up(int64_t amount, int64_t divisor) {
  return (amount - 1) / divisor + 1;
}

at::Device device_of(const trainer_options& options) {
  return options.device < 0 ? at::Device(at::kCPU)
                            : at::Device(at::kCUDA, static_cast<at::DeviceIndex>(options.device));
}

void throw_if_ended(const communicator& world, const std::stop_token& stop) {
  if (world.fenced() || stop.stop_requested())
    throw interrupted();
}

model build_for(job_settings& job, const data_set& data, const std::stop_token& stop) {
  const auto shape = data.train.inputs.sample_shape();
  auto built = build_model(job,
                           {.sample_shape = {shape.begin(), shape.end()},
                            .classes = data.classes,
                            .files = mapped_files(data),
                            .format = name_of(data.train.inputs.format())},
                           stop);
  if (built.classes > 0)
    check_classes(data, built.classes);
  return built;
}

at::ScalarType first_real_type(const training_state& state) {
  const auto is_real = [](const named_tensor& item) { return item.tensor.is_floating_point(); };
  return std::ranges::find_if(state.state_dict(), is_real)->tensor.scalar_type();
}

/// Puts a module in evaluation mode. Afterwards each of its parts is back in the mode that it had.
class evaluation_mode {
public:
  explicit evaluation_mode(const std::shared_ptr<torch::nn::Module>& root) {
    for (const auto& module : root->modules())
      modes_.emplace_back(module, module->is_training());
    root->eval();
  }
  ~evaluation_mode() {
    for (const auto& [module, training] : modes_) // Parents come before their children.
      module->train(training);
  }

private:
  std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>> modes_;
};

} // namespace

struct trainer::impl {
  explicit impl(const trainer_options& options)
      : job(options.job), device(device_of(options)),
        data(open_data_set(job.data, options.decoded)),
        order(data.train.inputs.samples(), job.batch, job.seed, job.shuffle),
        micro_batch(job.micro_batch.value_or(
            divide_up(job.batch, job.exact ? job.shards : std::max(options.full_size, 1)))),
        built(build_for(job, data, options.stop)), state(*built.module, job.optimizer, device),
        sums(state, job, options.bucket_bytes),
        format{device, first_real_type(state), built.classes > 0},
        identity(describe_identity(job, data, state)) {
    if (job.steps)
      total_steps = *job.steps;
    else if (__builtin_mul_overflow(job.epochs, order.steps_per_epoch(), &total_steps))
      throw input_error("job.epochs makes more steps than can be counted; lower it");
  }

  /// Runs the model on `samples`, with random numbers that follow from `seed`.
  model_output forward(const sample_set& set, uint64_t seed, const communicator& world,
                       const std::stop_token& stop) {
    throw_if_ended(world, stop);
    const batch input{.inputs = load_inputs(set, samples, format),
                      .targets = load_targets(set, samples, format),
                      .step = state.counters.step,
                      .rank = world.rank(),
                      .training = &set == &data.train,
                      .stop = stop};
    model_output output;
    try {
      const random_stream stream(seed, device);
      output = built.forward(input);
    } catch (...) {
      // A model may obey its stop token by throwing anything.
      if (stop.stop_requested())
        throw interrupted();
      throw;
    }
    throw_if_ended(world, stop);
    check_unchanged(data); // The model may have read `model_context::files`.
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
      const auto range = positions.part(part, parts);
      order.select(step, range, samples);
      // Tying the stream to the samples' place, not to a rank, is what makes dropout exact.
      const auto seed =
          mix_seed({job.seed, static_cast<uint64_t>(step), static_cast<uint64_t>(range.begin)});
      const auto loss = forward(data.train, seed, world, stop).loss;
      const auto weight =
          static_cast<double>(range.size()) / static_cast<double>(order.batch_size(step));
      sums.backward(loss, {weight, share.shard, share.last && part + 1 == parts});
    }
  }

  /// Whether, in exact mode, no rank has more than one micro-batch in a step.
  bool one_pass_each(const communicator& world) const {
    return job.shards <= world.size() && divide_up(job.batch, job.shards) <= micro_batch;
  }

  /// Does this rank's part of the step. Rank 0 ends with the buffers that all will take.
  void learn_share(const communicator& world, const std::stop_token& stop) {
    const index_range whole = {0, order.batch_size(state.counters.step)};
    if (!job.exact)
      return learn(whole.part(world.rank(), world.size()), {}, world, stop);
    // Every shard starts from the same buffers. Going backwards leaves shard 0's on rank 0.
    const auto mine = index_range{0, job.shards}.part(world.rank(), world.size());
    for (auto shard = mine.end - 1; shard >= mine.begin; --shard) {
      const bool last = shard == mine.begin;
      learn(whole.part(shard, job.shards), {.shard = static_cast<int>(shard), .last = last}, world,
            stop);
      if (!last)
        state.restore_buffers();
    }
  }

  /// Sets `score` to the summed loss and the right answers of the held-out samples in `range`.
  void grade(index_range range, const at::Tensor& score, const communicator& world,
             const std::stop_token& stop) {
    samples.resize(static_cast<size_t>(range.size()));
    std::iota(samples.begin(), samples.end(), range.begin);
    const auto seed = mix_seed({job.seed, static_cast<uint64_t>(range.begin)});
    const auto output = forward(*data.test, seed, world, stop);
    state.restore_buffers();
    score[0].add_(output.loss.reshape({}), range.size());
    if (built.classes == 0)
      return;
    if (!output.logits.defined() ||
        output.logits.sizes() != at::IntArrayRef{range.size(), built.classes})
      throw std::runtime_error(
          c10::str("the model's logits must have the shape [samples, ", built.classes, "]"));
    const auto labels = load_targets(*data.test, samples, format);
    score[1].add_(output.logits.argmax(1).eq(labels).sum());
  }

  /// Starts something that `park` may have to undo.
  void open() {
    invariant(holds, "only a holder trains or evaluates");
    require_parked();
    state.save_buffers();
    unfinished = true;
  }

  void require_parked() const { invariant(!unfinished, "park follows an unfinished step"); }

  void throw_if_diverged() const {
    const auto& counters = state.counters;
    if (counters.skipped_in_a_row < std::min<int64_t>(job.max_skipped, total_steps))
      return;
    const auto range = c10::str(" (or a gradient reached exact mode's limit of ",
                                static_cast<int64_t>(fixed_point::range), ")");
    throw std::runtime_error(c10::str(
        "the loss or its gradient was not finite", job.exact ? range : "", " for ",
        counters.skipped_in_a_row, " steps in a row, which were not applied; lower optimizer.lr, ",
        "check the data, or raise job.max-skipped"));
  }

  job_settings job;
  at::Device device;
  data_set data;
  sample_order order;
  int64_t micro_batch; ///< The most samples in one forward pass.
  model built;
  training_state state;
  reducer sums;
  batch_format format;
  std::string identity;
  int64_t total_steps = 0;
  bool holds = false;
  bool unfinished = false;
  std::vector<int64_t> samples; ///< Of the current forward pass.
  lent_tensors lent;
};

trainer::trainer(const trainer_options& options) {
  // Initial weights must not depend on the node's share of threads.
  tune_for_training(options.job.threads.value_or(1), options.job.exact && options.device >= 0);
  const c10::DeviceGuard on_device(device_of(options));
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

uint32_t trainer::identity() const {
  return checksum_of(impl_->identity);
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
  require_same_identity(world, plan.source, self.identity, self.device, self.lent);
  transfer_state(world, plan.source, behind, self.state, self.lent);
  self.holds = true;
  self.lent.clear();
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
  self.sums.start_rest();
  // Rank 0 has samples in every step. A copy, unlike a mean, suits integers and constants too.
  if (state.buffer_bytes().numel() > 0)
    world.start_broadcast(state.buffer_bytes(), 0);
  world.wait();

  // The step commits: nothing from here on waits for another member.
  const auto& reduced = self.sums.result();
  const bool finite = std::isfinite(reduced.loss) && std::isfinite(reduced.gradient_norm);
  auto& counters = state.counters;
  if (finite)
    apply_update(state, self.sums.gradients(), reduced, self.job.optimizer,
                 learning_rate(self.job.optimizer, counters.step, self.total_steps));
  else
    state.restore_buffers();
  counters.skipped += finite ? 0 : 1;
  counters.skipped_in_a_row = finite ? 0 : counters.skipped_in_a_row + 1;
  const auto samples = self.order.batch_size(counters.step++);
  self.unfinished = false;
  self.throw_if_diverged();
  return {.step = counters.step,
          .loss = reduced.loss,
          .samples = samples,
          .skipped = !finite,
          .skipped_so_far = counters.skipped};
}

std::optional<evaluation> trainer::evaluate(communicator& world, const std::stop_token& stop,
                                            const std::function<void()>& alive) {
  auto& self = *impl_;
  if (!self.data.test)
    return std::nullopt;
  const c10::DeviceGuard on_device(self.device);
  const at::NoGradGuard no_grad;
  const evaluation_mode mode(self.built.module);
  self.open();
  // Each batch has a row that only one rank fills, so the totals do not depend on who did what.
  const index_range whole = {0, self.data.test->inputs.samples()};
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
  return save_state(impl_->state, impl_->identity);
}

void trainer::import_state(std::string_view bytes) {
  impl_->require_parked();
  load_state(bytes, impl_->identity, impl_->total_steps, impl_->state);
  impl_->holds = true;
}

} // namespace troupe
