#include "model/train/reducer.hpp"

#include "base/errors.hpp"
#include "model/tensors/runtime.hpp"
#include "model/tensors/timed_exchange.hpp"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <cmath>
#include <numeric>

namespace troupe {
namespace {

/// On a GPU each collective costs a launch and a thread of NCCL's, so there they are as DDP's.
int64_t default_bucket_bytes(at::Device device) {
  return int64_t{device.is_cpu() ? 8 : 25} << 20;
}

} // namespace

/// Takes a parameter's gradient away from autograd just before that would store it.
class reducer::hook final : public torch::autograd::FunctionPreHook {
public:
  hook(std::shared_ptr<reducer*> listening, size_t slot)
      : listening_(std::move(listening)), slot_(slot) {}

  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& gradients) override {
    if (*listening_ == nullptr)
      return gradients;
    if (gradients[0].defined())
      (*listening_)->take(slot_, gradients[0]);
    return {at::Tensor()};
  }

private:
  std::shared_ptr<reducer*> listening_;
  size_t slot_;
};

reducer::reducer(parameter_layout layout, at::Device device, const job_settings& job,
                 int64_t bucket_bytes, bool hooks)
    : layout_(std::move(layout)), device_(device), summation_(make_summation(job.exact)),
      // A fixed-point sum is always finite.
      measures_norm_(!job.exact || job.optimizer.clip > 0), clips_(job.optimizer.clip > 0),
      may_send_terms_(job.exact && device.is_cpu()),
      exchange_(bucket_bytes > 0 ? bucket_bytes : default_bucket_bytes(device),
                std::bind_front(&reducer::pack, this)) {
  const int64_t shards = job.exact ? job.shards : 1;
  const auto counts = std::ssize(layout_.slots) + 3;
  for (const auto& group : layout_.groups) {
    const auto tail = &group == &layout_.groups.back() ? shards + counts : 0;
    const auto type = summation_->sum_type(group.type);
    sums_.push_back(flat_zeros(group.size + tail, type, device));
    const auto& sums = gradient_sums_.emplace_back(sums_.back().narrow(0, 0, group.size));
    gradients_.push_back(type == group.type ? sums : at::zeros_like(sums, group.type));
    if (job.wire == real_kind::bfloat16)
      narrow_.push_back(type == at::kFloat ? at::empty_like(sums, at::kBFloat16) : sums);
    may_send_terms_ = may_send_terms_ && group.type == at::kFloat;
  }
  tail_ = sums_.back().slice(0, layout_.groups.back().size);
  losses_ = summation_->losses_in(tail_.narrow(0, 0, shards));
  shard_losses_ = losses_.unbind();
  counts_ = tail_.slice(0, shards);
  counts_here_ = at::zeros({counts}, at::kDouble);
  result_.used.resize(layout_.slots.size());
  const auto norms = measures_norm_ ? sums_.size() : 0;
  report_ = losses_.new_empty({shards + counts + static_cast<int64_t>(norms)}, at::kDouble);
  report_here_ = device.is_cpu() ? report_ : at::empty(report_.sizes(), at::kDouble).pin_memory();
  std::vector<int64_t> part_sizes = {shards, counts};
  part_sizes.insert(part_sizes.end(), norms, 1);
  report_parts_ = report_.split_with_sizes(part_sizes);

  std::vector<at::Tensor> with_shortcuts;
  for (const auto& slot : layout_.slots) {
    auto& entry = inlets_.emplace_back(slot.in(sums_[slot.group]), slot.in(gradients_[slot.group]));
    if (!hooks)
      continue;
    auto node = torch::autograd::impl::grad_accumulator(slot.tensor);
    node->add_pre_hook(std::make_unique<hook>(listening_, inlets_.size() - 1));
    entry.hook_site = std::make_shared<decltype(node)>(node);
    with_shortcuts.push_back(
        slot.tensor.options().type_equal(entry.sum.options()) ? slot.tensor : at::empty({0}));
  }
  if (hooks && !job.exact)
    shortcuts_.emplace(with_shortcuts, std::bind_front(&reducer::take_product, this));
}

// A step overwrites everything but the padding, where an aborted collective may have put junk.
void reducer::clear() {
  for (const auto& slot : layout_.slots)
    if (const auto padding = slot.begin + slot.tensor.numel(); padding < slot.end)
      for (const auto* flat : {&sums_, &gradients_})
        (*flat)[slot.group].slice(0, padding, slot.end).zero_();
}

void reducer::expose_to(communicator& world) const {
  for (const auto& sums : sums_)
    expose(world, sums);
  if (may_send_terms_)
    for (const auto& terms : gradients_)
      expose(world, terms);
}

void reducer::begin(communicator& world, bool lone_terms, part_role role) {
  world_ = &world;
  role_ = role;
  muted_loss_ = role.muted ? losses_.new_zeros({}) : at::Tensor();
  // A world of one leaves a tensor as it is, and so would not round it.
  cargo_ = world.size() == 1                                                    ? cargo::sums
           : may_send_terms_ && lone_terms                                      ? cargo::terms
           : !narrow_.empty() && world.overlaps() && role.data_group == nullptr ? cargo::narrow
                                                                                : cargo::sums;
  std::vector<gradient_group> groups(sums_.size() + (cargo_ == cargo::sums ? 0 : 1));
  for (size_t index = 0; index < groups.size(); ++index) {
    const bool is_tail = index == sums_.size();
    groups[index] = {.size = travelling(index).numel(),
                     .element_bytes = travelling(index).element_size(),
                     .how = cargo_ == cargo::terms && !is_tail ? reduction::fixed_point_sum
                                                               : reduction::sum,
                     .of_part = !is_tail && layout_.groups[index].of_part};
  }
  for (const auto& slot : layout_.slots)
    groups[slot.group].slot_starts.push_back(slot.begin);
  exchange_.begin(world, role.data_group, std::move(groups));
  failure_ = nullptr;
  for (auto& entry : inlets_)
    entry.filled = false;
  losses_.zero_();
}

void reducer::backward(const at::Tensor& loss, const contribution& part) {
  RECORD_USER_SCOPE("backward");
  part_ = part;
  shard_loss_ = role_.muted ? muted_loss_ : shard_losses_[part.shard];
  {
    const at::NoGradGuard no_grad;
    shard_loss_.add_(loss.dim() == 0 ? loss : loss.reshape({}), part.weight);
  }
  if (!loss.requires_grad())
    return;
  exchange_.begin_pass(part.last);
  if (shortcuts_)
    shortcuts_->take_over(loss);

  // Otherwise a GPU's hooks would run on another thread, and only this one may use the world.
  auto& autograd = c10::AutogradState::get_tls_state();
  const bool threaded = autograd.get_multithreading_enabled();
  autograd.set_multithreading_enabled(false);
  *listening_ = this;
  try {
    loss.backward(at::full_like(loss, part.weight));
  } catch (...) {
    failure_ = std::current_exception();
  }
  *listening_ = nullptr;
  c10::AutogradState::get_tls_state().set_multithreading_enabled(threaded);
  if (failure_)
    std::rethrow_exception(failure_);
}

template <class Store>
void reducer::receive(size_t slot, const Store& store) noexcept {
  if (failure_)
    return;
  // An exception would leave the engine's queue holding half a graph, so it waits for the end.
  try {
    auto& entry = inlets_[slot];
    if (exchange_.has_arrived(slot))
      throw std::runtime_error("the parameter " + layout_.slots[slot].name +
                               " got a gradient twice in one backward pass; nested backward "
                               "passes must not share a parameter");
    if (world_->fenced())
      throw interrupted();
    if (!role_.muted || layout_.groups[layout_.slots[slot].group].of_part)
      store(entry, !std::exchange(entry.filled, true));
    exchange_.arrive(slot);
  } catch (...) {
    failure_ = std::current_exception();
  }
}

void reducer::take(size_t slot, const at::Tensor& gradient) {
  receive(slot, [&](const inlet& entry, bool first) {
    invariant(first || cargo_ != cargo::terms, "a lone term has no second");
    if (cargo_ == cargo::terms)
      stage_term(gradient, part_.weight, entry.gradient, shard_loss_);
    else
      summation_->add(gradient, part_.weight, first, entry.sum, shard_loss_);
  });
}

void reducer::take_product(size_t slot, const at::Tensor& left, const at::Tensor& right) {
  receive(slot, [&](const inlet& entry, bool first) {
    // With no weight on them, even NaNs among the old values are ignored.
    entry.sum.addmm_(left.to_dense(), right, /*beta=*/first ? 0 : 1);
  });
}

void reducer::take_gradients(double weight) {
  for (size_t slot = 0; slot < inlets_.size(); ++slot) {
    auto& entry = inlets_[slot];
    const auto& gradient = layout_.slots[slot].tensor.grad();
    // The mean over no samples is not a number, and zero times that would not be either.
    entry.filled = gradient.defined() && weight > 0;
    if (entry.filled)
      at::mul_out(entry.sum, gradient.to_dense().to(entry.sum.options()), weight);
  }
}

void reducer::tally(double weight, int64_t samples, int64_t check) {
  auto* cells = counts_here_.data_ptr<double>() + inlets_.size();
  cells[0] = weight;
  cells[1] = static_cast<double>(samples);
  cells[2] = static_cast<double>(check);
}

const at::Tensor& reducer::travelling(size_t group) const {
  if (group == sums_.size())
    return tail_;
  return (cargo_ == cargo::sums ? sums_ : cargo_ == cargo::terms ? gradients_ : narrow_)[group];
}

buffer reducer::pack(const gradient_bucket& bucket) const {
  for (auto slot = bucket.first_slot; slot < bucket.end_slot; ++slot)
    if (!inlets_[slot].filled)
      (cargo_ == cargo::terms ? inlets_[slot].gradient : inlets_[slot].sum).zero_();
  const auto& flat = travelling(bucket.group);
  if (cargo_ == cargo::narrow && bucket.group < sums_.size())
    flat.slice(0, bucket.begin, bucket.end)
        .copy_(sums_[bucket.group].slice(0, bucket.begin, bucket.end));
  return buffer_of(flat).slice(bucket.begin, bucket.end - bucket.begin);
}

std::vector<bool> reducer::filled() const {
  std::vector<bool> slots(inlets_.size());
  std::transform(inlets_.begin(), inlets_.end(), slots.begin(), std::mem_fn(&inlet::filled));
  return slots;
}

void reducer::mark_filled(const std::vector<bool>& slots) {
  for (size_t slot = 0; slot < slots.size(); ++slot)
    inlets_[slot].filled = slots[slot];
}

void reducer::queue_result() {
  RECORD_USER_SCOPE("norm");
  report_parts_[0].copy_(losses_);
  report_parts_[1].copy_(counts_);
  for (size_t group = 0; group < sums_.size(); ++group) {
    if (cargo_ == cargo::narrow)
      gradient_sums_[group].copy_(narrow_[group]);
    if (cargo_ != cargo::terms)
      summation_->finish(gradient_sums_[group], gradients_[group]);
    if (measures_norm_)
      sum_squares_into(report_parts_[2 + group], gradients_[group]);
  }
  if (device_.is_cpu())
    return;
  // GPUs of different models round a norm differently, and members that clipped by their own would
  // drift apart. The parts of a split model agree on theirs later.
  if (clips_ && role_.data_group == nullptr) {
    world_->start_broadcast(buffer_of(report_), 0);
    world_->hold_back(current_stream(device_.index()));
  }
  report_here_.copy_(report_, /*non_blocking=*/true);
}

const reduced_step& reducer::finish(const std::function<void()>& start_more,
                                    const std::function<void()>& meanwhile) {
  const auto start = [&] {
    std::ranges::transform(inlets_, counts_here_.data_ptr<double>(), &inlet::filled);
    counts_.copy_(counts_here_, /*non_blocking=*/true);
    exchange_.start_rest();
    if (start_more)
      start_more();
  };
  timed_exchange(*world_, device_, {start, meanwhile, [this] { queue_result(); }});
  if (device_.is_cpu())
    queue_result();

  const auto* losses = report_here_.const_data_ptr<double>();
  const auto* counts = losses + losses_.numel();
  const auto* squares = counts + counts_.numel();
  result_.loss = std::accumulate(losses, counts, 0.0);
  std::transform(counts, squares - 3, result_.used.begin(), [](double ranks) { return ranks > 0; });
  result_.weight = squares[-3];
  result_.samples = static_cast<int64_t>(squares[-2]);
  result_.check = static_cast<int64_t>(squares[-1]);
  const auto* common =
      squares +
      (measures_norm_ ? std::ranges::count_if(layout_.groups, &parameter_group::of_part) : 0);
  result_.gradient_norm = std::sqrt(std::accumulate(common, losses + report_.numel(), 0.0));
  const double zero_or_nan = role_.muted ? 0 * muted_loss_.item<double>() : 0;
  result_.part_squares = std::accumulate(squares, common, zero_or_nan);
  return result_;
}

void reducer::give_gradients(bool lends) const {
  // Shares that add up to one, but for their rounding, need no pass over the gradients.
  const bool scales = std::abs(result_.weight - 1) > 1e-6;
  for (size_t slot = 0; slot < inlets_.size(); ++slot) {
    const auto& parameter = layout_.slots[slot].tensor;
    const auto& sum = inlets_[slot].gradient;
    auto& gradient = parameter.mutable_grad();
    if (!result_.used[slot]) {
      gradient.reset();
    } else if (lends && parameter.options().type_equal(sum.options())) {
      // Not the view itself, whose memory the user's code could swap for other.
      gradient = (scales ? sum.div_(result_.weight) : sum).alias();
    } else {
      if (!gradient.defined() || gradient.is_sparse())
        gradient = at::empty_like(parameter);
      if (gradient.device() == device_)
        at::div_out(gradient, sum, result_.weight);
      else
        gradient.copy_(sum / result_.weight);
    }
  }
}

} // namespace troupe
