#include "model/loop/running_step.hpp"

#include "base/errors.hpp"
#include "model/feed/rows.hpp"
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
      place_(std::move(where)) {
  if (plan_.order)
    count_samples(share().size());
}

index_range running_step::share() const {
  return index_range{0, plan_.order->batch_size(place_.number)}.part(world_.rank(), world_.size());
}

at::Tensor running_step::samples() const {
  if (!plan_.order)
    throw std::logic_error("step.samples() needs the number of samples; call loop.use_samples");
  const timed_as loading(activity::data);
  std::vector<int64_t> indices;
  plan_.order->select(place_.number, share(), indices);
  return at::tensor(indices, at::kLong);
}

double running_step::learning_rate() const {
  return troupe::learning_rate(plan_.job.optimizer, place_.number, place_.total_steps);
}

void running_step::count_samples(int64_t count) {
  if (count < 0)
    throw std::invalid_argument("count_samples was given " + std::to_string(count));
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
}

step_tally running_step::close(const at::Tensor& loss) {
  require_one_number(loss);
  return exchange_.close(world_, loss, tally_, plan_.state.buffers());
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
  return exchange_.backward(world_, parameters, loss, own, plan_.state.buffers());
}

void running_step::update() {
  phase_ = phase::update;
  plan_.update(*this);
  plan_.state.drop_gradients();
}

detail::tensor_list running_step::run(const detail::collective_call& call) {
  if (phase_ == phase::update)
    refuse_broken_declaration(c10::str("update calls ", call.name(), "; do that in forward"));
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
