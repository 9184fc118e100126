#include "model/train/training_core.hpp"

#include "base/memory.hpp"
#include "base/step_meter.hpp"
#include "model/data/data_set.hpp"
#include "model/feed/rows.hpp"
#include "model/files/recipe.hpp"
#include "model/registry/registry.hpp"
#include "model/tensors/evaluation_mode.hpp"
#include "model/tensors/progress.hpp"
#include "model/tensors/timed_collectives.hpp"
#include "model/train/identity.hpp"
#include "model/train/optimizer.hpp"
#include "model/train/saved_state.hpp"
#include "model/train/schedule.hpp"
#include "net/comm/cuda_loader.hpp"
#include "net/tensor/tensor_buffer.hpp"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/nn/module.h>

#include <bit>
#include <cmath>

namespace troupe {
namespace {

int64_t divide_up(int64_t amount, int64_t divisor) {
  return (amount - 1) / divisor + 1;
}

bool is_given(const source& samples) {
  return !std::holds_alternative<std::monostate>(samples);
}

int64_t micro_batch_of(const job_settings& job, int full_size) {
  const int replicas = job.towers.empty() ? std::max(full_size / job.tensor_parallel, 1) : 1;
  return job.micro_batch.value_or(divide_up(job.batch, job.exact ? job.shards : replicas));
}

model build_for(job_settings& job, const std::optional<data_set>& files,
                const std::stop_token& stop) {
  auto built = build_model(job, context_for(job, files, stop));
  if (is_given(built.train))
    return built;
  if (!files)
    throw input_error("the job has no training data; set data.train");
  if (built.classes > 0)
    check_classes(*files, built.classes);
  check_scales(*files);
  return built;
}

/// Refuses at once what would take minutes to run out of memory.
void require_room_for_samples(const job_settings& job, int64_t micro_batch,
                              const std::optional<data_set>& files) {
  // An epoch ends a batch, unless that is drawn from a text.
  const bool rows = files && !files->train.inputs.sample_shape().empty();
  const auto samples = rows ? std::min(micro_batch, files->train.inputs.samples()) : micro_batch;
  // A text's sample has at least its index, one token and its target.
  constexpr double least_text_bytes = 3 * sizeof(int64_t);
  const double each = rows    ? static_cast<double>(files->train.inputs.sample_size())
                      : files ? least_text_bytes
                              : 0;
  if (static_cast<double>(samples) * each > static_cast<double>(available_memory()))
    throw input_error(c10::str("the ", samples, " samples of one pass do not fit in this node's ",
                               "memory; lower job.", job.micro_batch ? "micro-batch" : "batch"));
}

at::ScalarType first_real_type(const training_state& state) {
  const auto is_real = [](const named_tensor& item) { return item.tensor.is_floating_point(); };
  return std::ranges::find_if(state.state_dict(), is_real)->tensor.scalar_type();
}

std::optional<c10::Stream> stream_for(const job_settings& job, at::Device device) {
  if (!job.cuda_graph || device.is_cpu())
    return std::nullopt;
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

void in_precision(const job_settings& job, at::Device device, const std::function<void()>& code) {
  std::optional<bfloat16_autocast> narrow;
  if (job.precision == real_kind::bfloat16)
    narrow.emplace(device);
  code();
}

c10::DeviceGuard prepare_thread(const trainer_options& options) {
  // Initial weights must not depend on the node's share of threads.
  tune_for_training(options.job.threads.value_or(1), options.job.exact && options.device >= 0);
  return c10::DeviceGuard(device_at(options.device));
}

} // namespace

void work_scope::throw_if_ended() const {
  if (world.fenced() || stop.stop_requested())
    throw interrupted();
}

training_core::training_core(const trainer_options& options, bool on_device)
    : training_core(options, device_at(on_device ? options.device : -1), prepare_thread(options)) {}

training_core::training_core(const trainer_options& options, at::Device home,
                             const c10::DeviceGuard& /*held*/)
    : job(options.job), warn(options.warn), device(device_at(options.device)),
      recordable_stream(stream_for(job, device)), files(open_files(job, options.decoded)),
      micro_batch(micro_batch_of(job, options.full_size)),
      built(build_for(job, files, options.stop)),
      state(std::make_unique<training_state>(*built.module, job.optimizer, home,
                                             std::set<std::string>(), job.shard_optimizer)),
      description(describe_identity(job, files, built, *state)),
      needs_pairs(micro_batch > 1 && has_batch_norm(state->state_dict())) {
  const batch_format format{device, first_real_type(*state), built.classes > 0};
  if (const auto* own = std::get_if<stream_source>(&built.train))
    stream.emplace(*own, options, device);
  else if (is_given(built.train))
    fixed.emplace(built.train, "train", job);
  else
    fixed.emplace(files->train, format, "train", job);
  if (is_given(built.test))
    held_out.emplace(built.test, "test", job);
  else if (files && files->test)
    held_out.emplace(*files->test, format, "test", job);
  length = job_length(job, fixed ? fixed->steps_per_epoch() : 0, stream.has_value());
  require_room_for_samples(job, micro_batch, files);
  if (job.cuda_graph && stream)
    throw input_error("job.cuda-graph cannot apply to a model that reads a stream");
  if (job.cuda_graph && !device.is_cpu())
    replayer_.emplace([this] {
      release_gpu_cache(device);
      return make_cuda_graph();
    });
  release_free_memory(device); // The weights have moved into flat tensors.
}

void training_core::tune(const sync_plan& plan) const {
  tune_for_training(job.exact ? job.threads.value_or(1) : plan.threads,
                    job.exact && !device.is_cpu());
}

int64_t training_core::batch_size() const {
  return stream ? stream->batch_size() : fixed->batch_size(state->counters.step);
}

std::optional<int64_t> training_core::held_step() const {
  return holds ? std::optional(state->counters.step) : std::nullopt;
}

bool training_core::has_next_step(communicator& world, const std::stop_token& stop) {
  const c10::DeviceGuard on_device(device);
  const auto step = state->counters.step;
  return step < length && (!stream || stream->gather(step, world, stop));
}

index_range training_core::piece_of(index_range whole, int64_t index, int64_t parts) const {
  return troupe::piece_of(whole, index, parts, needs_pairs);
}

tensor_map training_core::fetch(int64_t step, index_range range, bool training,
                                const work_scope& scope) {
  RECORD_USER_SCOPE("data");
  const timed_as loading(activity::data);
  auto rows = call_user(scope.stop, [&] {
    if (!training)
      return held_out->in_order(range);
    return stream ? stream->rows(range) : fixed->for_step(step, range);
  });
  move_rows(rows, device);
  return rows;
}

batch training_core::load(index_range range, bool training, const work_scope& scope) {
  scope.throw_if_ended();
  const auto step = state->counters.step;
  auto early = std::exchange(ahead_, {});
  const bool loaded = early && training && early->step == step &&
                      early->range.begin == range.begin && early->range.end == range.end;
  if (loaded && early->failure)
    std::rethrow_exception(early->failure);
  batch input{.step = step,
              .rank = scope.world.rank(),
              .training = training,
              .stop = scope.stop,
              .tensors = loaded ? std::move(early->rows) : fetch(step, range, training, scope)};
  name_usual_tensors(input);
  return input;
}

void training_core::load_ahead(batch_sharer sharer, const work_scope& scope) {
  const auto step = state->counters.step + 1;
  if (!fixed || job.exact || step >= length)
    return;
  const auto share = cut().share_of(fixed->batch_size(step), sharer);
  if (share.own_units == 0)
    return;
  auto& early = ahead_.emplace(early_load{step, cut().passes_over(share.pieces.back()).front()});
  try {
    early.rows = fetch(step, early.range, true, scope);
  } catch (...) {
    early.failure = std::current_exception();
  }
}

// Tying the numbers to the samples' place, not to a rank, is what makes dropout exact.
uint64_t training_core::seed_for(index_range range, bool training) const {
  const auto begin = static_cast<uint64_t>(range.begin);
  return training ? mix_seed({job.seed, static_cast<uint64_t>(state->counters.step), begin})
                  : mix_seed({job.seed, begin});
}

void training_core::run_user(uint64_t seed, const work_scope& scope,
                             const std::function<void()>& code) {
  RECORD_USER_SCOPE("forward");
  call_user(scope.stop, [&] {
    const random_stream numbers(seed, device);
    in_precision(job, device, code);
  });
  scope.throw_if_ended();
  if (files)
    check_unchanged(*files); // The model may have read `model_context::files`.
  state->audit();
}

void training_core::require_loss(const model_output& output) {
  if (!output.loss.defined() || output.loss.numel() != 1 || !output.loss.is_floating_point())
    throw std::runtime_error("the model's loss must be one real number, the mean over its batch");
}

model_output training_core::forward(const batch& input, index_range range,
                                    const work_scope& scope) {
  if (replayer_)
    replayer_->drop_recording();
  model_output output;
  run_user(seed_for(range, input.training), scope, [&] { output = built.forward(input); });
  require_loss(output);
  return output;
}

batch_cut training_core::cut() const {
  return {micro_batch, job.exact ? job.shards : 0, needs_pairs,
          job.micro_batch || needs_pairs || job.cuda_graph || !built.towers.empty()};
}

/// Returns false if the pass is still to be done. No collective is recorded, so a recording
/// outlives its generation.
bool training_core::replay(const batch& input, index_range range, double weight,
                           const work_scope& scope) {
  RECORD_USER_SCOPE("replay");
  const auto pass = [&](const batch& samples) {
    model_output output;
    in_precision(job, device, [&] { output = built.forward(samples); });
    require_loss(output);
    state->audit();
    sums->backward(output.loss, {.weight = weight, .last = false});
    replayed_slots_ = sums->filled();
  };
  const random_stream numbers(seed_for(range, true), device);
  const auto outcome = call_user(scope.stop, [&] { return replayer_->run(input, weight, pass); });
  if (outcome == pass_replayer::outcome::replayed)
    sums->mark_filled(replayed_slots_);
  return outcome != pass_replayer::outcome::declined;
}

/// Adds the gradient of the samples at `positions` of the global batch, in even micro-batches.
void training_core::learn(index_range positions, contribution share, bool is_whole_share,
                          const work_scope& scope) {
  const bool first_step = state->counters.step == 0;
  const auto passes = cut().passes_over(positions);
  for (const auto range : passes) {
    std::optional<evaluation_mode> alone;
    if (needs_pairs && range.size() == 1)
      alone.emplace(built.module);
    const auto input = load(range, true, scope);
    const auto weight = static_cast<double>(range.size()) / static_cast<double>(batch_size());
    if (replayer_ && is_whole_share && passes.size() == 1 && replay(input, range, weight, scope))
      return;
    const auto [loss, logits] = forward(input, range, scope);
    if (job.tensor_parallel == 1)
      strays_.check(
          loss, [this](const at::Tensor& leaf) { return state->has(leaf); },
          "register its layer with register_module");
    if (first_step && !loss.requires_grad())
      warn("the first step's loss depends on no parameter that needs a gradient, so it trains "
           "nothing");
    if (first_step && built.classes > 0 && held_out && !logits.defined() && built.towers.empty())
      warn("the model has classes but returned no logits; scoring the held-out data will need "
           "them");
    sums->backward(loss, {weight, share.shard, share.last && range.end == positions.end});
  }
}

std::vector<index_range> training_core::passes_in(int64_t step, batch_sharer sharer) const {
  std::vector<index_range> ranges;
  for (const auto piece : cut().share_of(fixed->batch_size(step), sharer).pieces)
    std::ranges::copy(cut().passes_over(piece), std::back_inserter(ranges));
  return ranges;
}

batch_share training_core::learn_share(batch_sharer sharer, const work_scope& scope) {
  if (stream) {
    learn(stream->own_positions(), {}, true, scope);
    return {.first_sharer = stream->first_rank_with_samples()};
  }
  const auto next = state->counters.step + 1;
  if (const auto passes = next < length ? passes_in(next, sharer) : std::vector<index_range>();
      !passes.empty())
    fixed->announce(next, {passes.front().begin, passes.back().end});
  fixed->load_ahead(next, length, [&](int64_t step) { return passes_in(step, sharer); }, true);
  auto share = cut().share_of(batch_size(), sharer);
  // Going backwards leaves the buffers of the first piece.
  for (auto piece = std::ssize(share.pieces) - 1; piece >= 0; --piece) {
    const auto shard = job.exact ? share.first_shard + static_cast<int>(piece) : 0;
    learn(share.pieces[piece], {.shard = shard, .last = piece == 0}, share.pieces.size() == 1,
          scope);
    if (piece > 0)
      state->restore_buffers();
  }
  return share;
}

step_result training_core::commit(const reduced_step& reduced,
                                  const std::vector<at::Tensor>& gradients) {
  RECORD_USER_SCOPE("update");
  const bool finite = std::isfinite(reduced.loss) && std::isfinite(reduced.gradient_norm);
  auto& counters = state->counters;
  holds = false; // An update that throws leaves half a step.
  if (finite)
    apply_update(*state, gradients, reduced, job.optimizer,
                 learning_rate(job.optimizer, counters.step, length));
  else
    state->restore_buffers();
  holds = true;
  const auto result = counters.count(reduced.loss, batch_size(), finite);
  unfinished = false;
  counters.require_sound(job, length);
  return result;
}

scored_pass training_core::pass_held_out(index_range range, const work_scope& scope) {
  const auto input = load(range, false, scope);
  return {forward(input, range, scope), input.targets};
}

/// Sets `score` to the summed loss and the right answers of a pass.
void training_core::grade(const scored_pass& pass, int64_t samples, const at::Tensor& score) const {
  const auto& [loss, logits] = pass.output;
  score[0].add_(loss.reshape({}), samples);
  if (built.classes == 0)
    return;
  if (!logits.defined() || logits.sizes() != at::IntArrayRef{samples, built.classes})
    throw std::runtime_error(
        c10::str("the model's logits must have the shape [samples, ", built.classes, "]"));
  if (!pass.targets.defined() || pass.targets.numel() != samples)
    throw std::runtime_error("a classifier's test source must give \"targets\", one label for "
                             "each sample; or leave the model's classes at 0");
  score[1].add_(logits.argmax(1).eq(pass.targets.reshape({-1})).sum());
}

std::optional<evaluation> training_core::score(const scoring_plan& how, const work_scope& scope) {
  if (!held_out)
    return std::nullopt;
  const c10::DeviceGuard on_device(device);
  const at::NoGradGuard no_grad;
  const evaluation_mode mode(built.module);
  open();
  // Each batch has a row that only one rank fills, so the totals do not depend on who did what.
  const index_range whole = {0, held_out->size()};
  const auto batches = divide_up(whole.size(), micro_batch);
  const auto scores = at::zeros({batches, 2}, at::device(device).dtype(at::kDouble));
  const int first = how.sharer.index;
  const int stride = how.sharer.count;
  for (int64_t index = first < stride ? first : batches; index < batches; index += stride) {
    const auto range = whole.part(index, batches);
    const auto pass = how.pass(range);
    state->restore_buffers();
    if (how.counts)
      grade(pass, range.size(), scores[index]);
    if (how.alive)
      how.alive();
  }
  scope.world.start_all_reduce(buffer_of(scores));
  scope.world.wait();
  unfinished = false;

  const auto means = scores.cpu().cumsum(0)[-1].div(whole.size());
  evaluation result{.loss = means[0].item<double>()};
  if (built.test_loss)
    result.loss = built.test_loss(result.loss);
  if (built.classes > 0)
    result.accuracy = means[1].item<double>();
  return result;
}

int64_t training_core::most_of(communicator& world, int64_t own) const {
  return most_among(world, device, own);
}

void training_core::transfer(communicator& world, int source, bool behind) {
  auto& counters = state->counters;
  auto numbers = counters.updates;
  numbers.insert(numbers.end(), {counters.step, counters.skipped, counters.skipped_in_a_row,
                                 std::bit_cast<int64_t>(counters.best.loss), counters.best.step});
  const bool receives = behind && world.rank() != source;
  const bool is_first = counters.step == 0;
  tensor_offer offer{.tensors = state->rows(receives || !is_first),
                     .metadata = {{"frozen", state->frozen_slots()}},
                     .compares = is_first};
  offer.common = offer.tensors.size();
  offer.tensors.push_back({"counters", at::tensor(numbers, at::kLong)});
  const auto received =
      transfer_tensors(world, source, receives, offer, [&](const std::string& name) {
        if (name != "counters" && !before_transfer_)
          before_transfer_.emplace(*state);
        return std::ranges::find(offer.tensors, name, &named_tensor::name)->tensor;
      });
  before_transfer_.reset();
  holds = true;
  if (!receives)
    return;
  const auto* theirs = received.tensors.at("counters").const_data_ptr<int64_t>();
  const auto* rest = theirs + counters.updates.size();
  counters = {rest[0], rest[1], rest[2], {theirs, rest}, {std::bit_cast<double>(rest[3]), rest[4]}};
  state->freeze(received.metadata.at("frozen"));
}

void training_core::open() {
  invariant(holds, "only a holder trains or evaluates");
  require_parked();
  state->save_buffers();
  unfinished = true;
}

void training_core::park() {
  const c10::DeviceGuard on_device(device);
  if (!device.is_cpu())
    drain_device(device.index());
  if (std::exchange(unfinished, false)) {
    state->restore_buffers();
    sums->clear();
  }
  if (before_transfer_)
    std::exchange(before_transfer_, {})->restore();
  ahead_.reset();
  release_gpu_cache(device);
}

file_part training_core::state_file(const state_share& share, const tensor_map& whole) const {
  require_parked();
  invariant(holds, "only a holder has a state to save");
  return save_state(*state, description, to_text(recipe_of(job, files)), share, whole);
}

void training_core::import_part(const file_source& file, const state_share& share) {
  require_parked();
  load_state(file, description, length, share, *state);
  release_free_memory(device);
  holds = true;
}

} // namespace troupe
