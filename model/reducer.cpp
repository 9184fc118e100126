#include "model/reducer.hpp"

#include "config/errors.hpp"
#include "model/runtime.hpp"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <cmath>
#include <limits>
#include <numeric>

namespace troupe {

/// Takes a parameter's gradient away from autograd just before that would store it.
class reducer::hook final : public torch::autograd::FunctionPreHook {
public:
  hook(reducer& owner, size_t slot) : owner_(owner), slot_(slot) {}

  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& gradients) override {
    if (!owner_.in_backward_)
      return gradients;
    if (gradients[0].defined())
      owner_.take(slot_, gradients[0]);
    return {at::Tensor()};
  }

private:
  reducer& owner_;
  size_t slot_;
};

reducer::reducer(const training_state& state, const job_settings& job, int64_t bucket_bytes)
    : state_(state), summation_(make_summation(job.exact)),
      // A fixed-point sum is always finite.
      measures_norm_(!job.exact || job.optimizer.clip > 0) {
  const int64_t shards = job.exact ? job.shards : 1;
  const auto slots = std::ssize(state.slots());
  for (const auto& group : state.groups()) {
    const auto tail = &group == &state.groups().back() ? shards + slots : 0;
    const auto type = summation_->sum_type(group.type);
    sums_.push_back(flat_zeros(group.size + tail, type, group.values.device()));
    gradient_sums_.push_back(sums_.back().narrow(0, 0, group.size));
    gradients_.push_back(type == group.type ? gradient_sums_.back() : at::zeros_like(group.values));
  }
  losses_ = summation_->losses_in(sums_.back().narrow(0, state.groups().back().size, shards));
  shard_losses_ = losses_.unbind();
  used_ = sums_.back().slice(0, -slots);
  used_here_ = at::zeros({slots}, at::kByte);
  result_.used.resize(state.slots().size());
  const auto norms = measures_norm_ ? sums_.size() : 0;
  report_ = losses_.new_empty({shards + slots + static_cast<int64_t>(norms)}, at::kDouble);
  std::vector<int64_t> part_sizes = {shards, slots};
  part_sizes.insert(part_sizes.end(), norms, 1);
  report_parts_ = report_.split_with_sizes(part_sizes);

  std::vector<at::Tensor> parameters;
  for (const auto& slot : state.slots()) {
    parameters.push_back(slot.tensor);
    auto node = torch::autograd::impl::grad_accumulator(slot.tensor);
    node->add_pre_hook(std::make_unique<hook>(*this, inlets_.size()));
    inlets_.push_back({slot.in(sums_[slot.group]), slot.in(gradients_[slot.group]),
                       std::make_shared<decltype(node)>(node)});
  }
  sum_plan_ = plan_buckets(sums_, reduction::sum, bucket_bytes);
  if (job.exact && std::ranges::all_of(gradients_, [](const at::Tensor& flat) {
        return flat.is_cpu() && flat.scalar_type() == at::kFloat;
      }))
    term_plan_ = plan_with_tail_apart(gradients_, reduction::fixed_point_sum, bucket_bytes);
  if (job.wire == real_kind::bfloat16) {
    narrow_plan_ = plan_with_tail_apart(gradient_sums_, reduction::sum, bucket_bytes);
    for (auto& each : std::span(narrow_plan_->small).first(narrow_plan_->small.size() - 1))
      if (each.sums.scalar_type() == at::kFloat)
        each.narrow = at::empty_like(each.sums, at::kBFloat16);
  }
  if (!job.exact)
    shortcuts_.emplace(parameters, std::bind_front(&reducer::take_product, this));
}

reducer::bucket_plan reducer::plan_with_tail_apart(const std::vector<at::Tensor>& flat,
                                                   reduction how, int64_t bucket_bytes) const {
  auto plan = plan_buckets(flat, how, bucket_bytes);
  for (auto* buckets : {&plan.small, &plan.whole})
    buckets->push_back({sums_.back().slice(0, state_.groups().back().size), inlets_.size()});
  return plan;
}

reducer::bucket_plan reducer::plan_buckets(const std::vector<at::Tensor>& flat, reduction how,
                                           int64_t bucket_bytes) const {
  return {cut_buckets(flat, how, bucket_bytes),
          cut_buckets(flat, how, std::numeric_limits<int64_t>::max())};
}

std::vector<reducer::bucket> reducer::cut_buckets(const std::vector<at::Tensor>& flat,
                                                  reduction how, int64_t bucket_bytes) const {
  const auto& slots = state_.slots();
  std::vector<bucket> buckets;
  size_t next = 0;
  for (size_t group = 0; group < flat.size(); ++group) {
    const auto& sums = flat[group];
    const bool own = state_.groups()[group].of_part;
    int64_t begin = 0;
    for (const auto first = next; next < slots.size() && slots[next].group == group; ++next) {
      if (next > first && (slots[next].begin - begin) * sums.element_size() >= bucket_bytes) {
        buckets.push_back({sums.slice(0, begin, slots[next].begin), next, how, own});
        begin = slots[next].begin;
      }
    }
    buckets.push_back({sums.slice(0, begin), next, how, own});
  }
  return buckets;
}

// A step overwrites everything but the padding, where an aborted collective may have put junk.
void reducer::clear() {
  for (const auto& slot : state_.slots())
    if (const auto padding = slot.begin + slot.tensor.numel(); padding < slot.end)
      for (const auto* flat : {&sums_, &gradients_})
        (*flat)[slot.group].slice(0, padding, slot.end).zero_();
}

void reducer::expose_to(communicator& world) const {
  for (const auto& sums : sums_)
    world.expose(sums);
  if (term_plan_)
    for (const auto& terms : gradients_)
      world.expose(terms);
}

void reducer::begin(communicator& world, bool lone_terms, part_role role) {
  world_ = &world;
  role_ = role;
  muted_loss_ = role.muted ? losses_.new_zeros({}) : at::Tensor();
  // Two NCCL communicators that are busy at once can deadlock, and split layers use another.
  overlaps_ = world.overlaps() && role.twins == nullptr;
  // A world of one leaves a tensor as it is, and so would not round it.
  const auto& plan = term_plan_ && lone_terms && world.size() > 1 ? *term_plan_ : sum_plan_;
  sends_terms_ = &plan != &sum_plan_;
  buckets_ = overlaps_ ? &plan.small : &plan.whole;
  if (narrow_plan_ && overlaps_ && world.size() > 1)
    buckets_ = &narrow_plan_->small;
  report_queued_ = false;
  started_buckets_ = 0;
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
  for (auto& entry : inlets_)
    entry.arrived = false;
  arrived_slots_ = 0;
  if (shortcuts_)
    shortcuts_->take_over(loss);

  // Otherwise a GPU's hooks would run on another thread, and only this one may use the world.
  auto& autograd = c10::AutogradState::get_tls_state();
  const bool threaded = autograd.get_multithreading_enabled();
  autograd.set_multithreading_enabled(false);
  in_backward_ = true;
  try {
    loss.backward(at::full_like(loss, part.weight));
  } catch (...) {
    failure_ = std::current_exception();
  }
  in_backward_ = false;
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
    if (std::exchange(entry.arrived, true))
      throw std::runtime_error("the parameter " + state_.slots()[slot].name +
                               " got a gradient twice in one backward pass; nested backward "
                               "passes must not share a parameter");
    if (world_->fenced())
      throw interrupted();
    if (role_.muted && !state_.groups()[state_.slots()[slot].group].of_part)
      return;
    store(entry, !std::exchange(entry.filled, true));
    if (part_.last && overlaps_)
      start_arrived_buckets();
  } catch (...) {
    failure_ = std::current_exception();
  }
}

void reducer::take(size_t slot, const at::Tensor& gradient) {
  receive(slot, [&](const inlet& entry, bool first) {
    invariant(first || !sends_terms_, "a lone term has no second");
    if (sends_terms_)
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

// Buckets leave in one order on all ranks, so one that holds an unused parameter keeps back the
// rest. The last has the tail, which is not known until the pass is over.
void reducer::start_arrived_buckets() {
  while (arrived_slots_ < inlets_.size() && inlets_[arrived_slots_].arrived)
    ++arrived_slots_;
  while (started_buckets_ + 1 < buckets_->size() &&
         (*buckets_)[started_buckets_].end_slot <= arrived_slots_)
    start_bucket();
}

void reducer::start_bucket() {
  const auto first = started_buckets_ == 0 ? 0 : (*buckets_)[started_buckets_ - 1].end_slot;
  const auto& next = (*buckets_)[started_buckets_++];
  for (auto slot = first; slot < next.end_slot; ++slot)
    if (!inlets_[slot].filled)
      (sends_terms_ ? inlets_[slot].gradient : inlets_[slot].sum).zero_();
  const auto& sent = next.narrow.defined() ? next.narrow.copy_(next.sums) : next.sums;
  (next.of_part ? role_.twins : world_)->start_all_reduce(sent, next.how);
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

void reducer::start_rest() {
  std::ranges::transform(inlets_, used_here_.data_ptr<uint8_t>(), &inlet::filled);
  used_.copy_(used_here_, /*non_blocking=*/true);
  if (role_.twins != nullptr) {
    while ((*buckets_)[started_buckets_].of_part)
      start_bucket();
    role_.twins->wait();
  }
  while (started_buckets_ < buckets_->size())
    start_bucket();
}

void reducer::queue_result() {
  for (const auto& each : *buckets_)
    if (each.narrow.defined())
      each.sums.copy_(each.narrow);
  report_parts_[0].copy_(losses_);
  report_parts_[1].copy_(used_);
  for (size_t group = 0; group < sums_.size(); ++group) {
    if (!sends_terms_)
      summation_->finish(gradient_sums_[group], gradients_[group]);
    if (measures_norm_)
      sum_squares_into(report_parts_[2 + group], gradients_[group]);
  }
  report_queued_ = true;
}

void reducer::share_result() const {
  world_->start_broadcast(report_, 0);
}

const reduced_step& reducer::result() {
  RECORD_USER_SCOPE("norm");
  if (!report_queued_)
    queue_result();
  const auto report = report_.cpu();
  const auto* losses = report.const_data_ptr<double>();
  const auto* used = losses + losses_.numel();
  const auto* squares = used + used_.numel();
  result_.loss = std::accumulate(losses, used, 0.0);
  std::transform(used, squares, result_.used.begin(), [](double ranks) { return ranks > 0; });
  const auto* common =
      squares +
      (measures_norm_ ? std::ranges::count_if(state_.groups(), &parameter_group::of_part) : 0);
  result_.gradient_norm = std::sqrt(std::accumulate(common, losses + report.numel(), 0.0));
  const double zero_or_nan = role_.muted ? 0 * muted_loss_.item<double>() : 0;
  result_.part_squares = std::accumulate(squares, common, zero_or_nan);
  return result_;
}

} // namespace troupe
