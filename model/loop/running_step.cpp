#include "model/loop/running_step.hpp"

#include "base/errors.hpp"
#include "model/feed/rows.hpp"
#include "model/tensors/runtime.hpp"
#include "model/train/schedule.hpp"

#include <ATen/ATen.h>
#include <torch/optim/optimizer.h>

namespace troupe {
namespace {

void require_one_number(const at::Tensor& loss) {
  if (loss.defined() && loss.numel() != 1)
    throw std::runtime_error(
        c10::str("the step must return one number as its loss, not a tensor of ", loss.sizes()));
}

[[noreturn]] void refuse_broken_declaration(const std::string& what) {
  throw training_error("the loop was given a forward and an update function, but " + what +
                       "; or give loop.run the whole step as one function");
}

} // namespace

running_step::running_step(const loop_plan& plan, step_exchange& exchange, communicator& world,
                           place where)
    : timed_collectives(world, plan.device), plan_(plan), exchange_(exchange), world_(world),
      place_(std::move(where)),
      needs_pairs_(plan.order && plan.job.batch > 1 && has_batch_norm(plan.state.state_dict())) {
  if (plan_.order)
    count_samples(share(place_.number).size());
  if (needs_pairs_ && plan_.order->batch_size(place_.number) == 1)
    evaluate_modules();
}

void running_step::evaluate_modules() {
  if (modes_.empty())
    for (auto* module : plan_.state.modules())
      modes_.emplace_back(*module);
}

index_range running_step::share(int64_t number) const {
  const auto samples = plan_.order->batch_size(number);
  if (const auto dealt = place_.dealt->of(world_.rank(), samples))
    return {dealt->begin, dealt->end};
  return piece_of({0, samples}, world_.rank(), world_.size(), needs_pairs_);
}

// A share is one pass of the user's, so it grows only as far as the death of a member would make
// it.
unit_limits running_step::share_limits() const {
  const auto samples = plan_.order->batch_size(0);
  const int survivors = std::max(size() - 1, plan_.job.min_workers);
  const bool is_fixed = needs_pairs_ || has_exchanged_;
  return {samples, 2, is_fixed ? 0 : (samples + survivors - 1) / survivors};
}

at::Tensor running_step::samples() const {
  if (!plan_.order)
    throw std::logic_error("step.samples() needs the number of samples; call loop.use_samples");
  const timed_as loading(activity::data);
  std::vector<int64_t> indices;
  plan_.order->select(place_.number, share(place_.number), indices);
  return at::tensor(indices, at::kLong);
}

batch running_step::load() {
  if (!plan_.feed)
    throw std::logic_error("step.load() needs a source; call loop.use_source");
  const timed_as loading(activity::data);
  const auto pieces = [this](int64_t number) {
    return share(number).size() > 0 ? std::vector{share(number)} : std::vector<index_range>();
  };
  plan_.feed->load_ahead(place_.number + 1, place_.total_steps, pieces, false);
  batch input{.step = place_.number, .rank = rank(), .stop = place_.stop};
  for (const auto range : pieces(place_.number))
    input.tensors = plan_.feed->for_step(place_.number, range);
  // The step's random numbers must not depend on whether the samples were loaded ahead.
  seed_generators(mix_seed({plan_.job.seed, static_cast<uint64_t>(place_.number),
                            static_cast<uint64_t>(rank()), 1}),
                  plan_.device);
  move_rows(input.tensors, plan_.device);
  name_usual_tensors(input);
  return input;
}

double running_step::learning_rate() const {
  return troupe::learning_rate(plan_.job.optimizer, place_.number, place_.total_steps);
}

void running_step::count_samples(int64_t count) {
  if (count < 0)
    throw std::invalid_argument("count_samples was given " + std::to_string(count));
  counted_late_ = has_averaged_;
  tally_.samples = count;
  tally_.weight = static_cast<double>(count);
}

void running_step::average_gradients(const torch::optim::Optimizer& optimizer) {
  // At its second step an optimizer shows whether it has a state.
  if (place_.number == 1 && !optimizer.state().empty() && !plan_.state.keeps(optimizer))
    plan_.warn(
        "an optimizer is not kept, so newcomers and --resume will lack its state; see loop.keep");
  auto parameters = parameters_in(optimizer);
  std::erase_if(parameters, [](const at::Tensor& tensor) { return !tensor.requires_grad(); });
  average(parameters);
}

void running_step::average(const std::vector<at::Tensor>& parameters) {
  if (phase_ != phase::any)
    refuse_broken_declaration("it calls average_gradients; troupe does that between the two");
  if (!exchange_.average_gradients(world_, parameters, tally_.weight))
    tally_.finite = false;
  plan_.state.gradients().note_averaged(parameters);
  has_averaged_ = true;
  counted_late_ = false;
}

void running_step::require_same_rates(int64_t own, const step_tally& all) const {
  if (all.rates != own * size())
    throw training_error(
        c10::str("the workers' learning rates differ in step ", place_.number + 1,
                 "; set them on all workers, by step.number() or by numbers that all have"));
}

step_tally running_step::close(const at::Tensor& loss) {
  require_one_number(loss);
  if (counted_late_)
    throw training_error("count_samples comes after average_gradients, which it cannot weigh any "
                         "more; call it first");
  loss_ = loss;
  using verdict = kept_gradients::verdict;
  // No sum of the members that say the one can be taken for the other.
  constexpr double to_average = max_workers + 1;
  auto& gradients = plan_.state.gradients();
  tally_.rates = plan_.state.hash_of_rates(place_.number);
  for (const auto each : gradients.judge())
    tally_.more.push_back(each == verdict::to_average ? to_average
                          : each == verdict::level    ? 1
                                                      : 0);
  auto all = exchange_.close(world_, loss, tally_, plan_.state.buffers());
  if (!all.finite)
    return all;
  require_same_rates(tally_.rates, all);
  std::vector<verdict> agreed;
  agreed.reserve(all.more.size());
  for (const auto sum : all.more)
    agreed.push_back(sum >= to_average ? verdict::to_average
                     : sum > 0         ? verdict::level
                                       : verdict::spent);
  // What a worker has added up on its own would die with it.
  if (const auto unlike = gradients.settle(agreed); !unlike.empty() && size() > 1)
    all.finite = exchange_.average_gradients(world_, unlike, tally_.weight);
  return all;
}

step_tally running_step::forward_and_backward() {
  phase_ = phase::forward;
  plan_.state.drop_gradients();
  const auto before = plan_.state.update_marks();
  const auto loss = call_user(place_.stop, [&] { return plan_.body(*this); });
  require_one_number(loss);
  const auto parameters = plan_.state.trainable();
  if (std::ranges::any_of(parameters, [](const at::Tensor& each) { return each.grad().defined(); }))
    refuse_broken_declaration("forward calls backward; only return the loss");
  if (plan_.state.update_marks() != before)
    refuse_broken_declaration("forward changes a parameter or a learning rate; do that in update");
  // Weights that add up to one spare a pass over the gradients.
  auto own = tally_;
  own.weight /= static_cast<double>(plan_.order ? plan_.order->batch_size(place_.number) : size());
  own.rates = plan_.state.hash_of_rates(place_.number);
  loss_ = loss;
  auto all = exchange_.backward(world_, parameters, loss, own, plan_.state.buffers());
  if (all.finite)
    require_same_rates(own.rates, all);
  return all;
}

void running_step::update() {
  phase_ = phase::update;
  plan_.update(*this);
  plan_.state.drop_gradients();
}

detail::tensor_list running_step::run(const detail::collective_call& call) {
  if (phase_ == phase::update)
    refuse_broken_declaration(c10::str("update calls ", call.name(), "; do that in forward"));
  has_exchanged_ = true;
  return timed_collectives::run(call);
}

std::optional<evaluation> running_step::share_score() {
  const auto own = score_.value_or(evaluation());
  std::array<double, 4> numbers = {score_ ? 1.0 : 0.0, own.loss, own.accuracy ? 1.0 : 0.0,
                                   own.accuracy.value_or(0)};
  broadcast(at::from_blob(numbers.data(), {std::ssize(numbers)}, at::kDouble), 0);
  if (numbers[0] == 0)
    return std::nullopt;
  return evaluation{numbers[1], numbers[2] == 0 ? std::nullopt : std::optional(numbers[3])};
}

} // namespace troupe
