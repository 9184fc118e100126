#include "actors/state/participant.hpp"

namespace troupe {

participant::duty participant::on(const order& given) {
  if (given.kind == order_kind::prepare && state_.at == stage::idle) {
    state_ = {.job = given.job, .worker = state_.worker, .at = stage::preparing};
    return duty::prepare;
  }
  if (given.job != state_.job || given.generation < state_.generation)
    return duty::none;

  const auto move_to = [this](bool allowed, stage next, duty work) {
    if (!allowed)
      return duty::none;
    state_.at = next;
    return work;
  };
  const bool parked = state_.at == stage::parked;
  switch (given.kind) {
  case order_kind::fence:
    // A worker that never got the order to form must not obey it after this.
    state_.generation = given.generation;
    return move_to(running(), stage::fenced, duty::fence);
  case order_kind::abort:
    return move_to(state_.at == stage::fenced, stage::parking, duty::abort);
  case order_kind::load:
    return move_to(parked && state_.step == no_step, stage::loading, duty::load);
  case order_kind::save:
    return state_.step == no_step ? duty::none : duty::save;
  case order_kind::release:
    return move_to(parked || state_.at == stage::preparing || state_.at == stage::loading,
                   stage::releasing, duty::release);
  case order_kind::prepare:
    break;
  }
  return duty::none;
}

participant::duty participant::on(const form_order& given) {
  if (given.job != state_.job || given.generation <= state_.generation ||
      state_.at != stage::parked)
    return duty::none;
  state_.generation = given.generation;
  state_.at = stage::forming;
  state_.part = given.mesh.part;
  state_.identity.clear();
  state_.problem.clear();
  state_.failure.clear();
  state_.suspect = -1;
  return duty::form;
}

void participant::rested(int64_t step) {
  if (state_.at == stage::releasing)
    return;
  state_.at = stage::parked;
  state_.step = step;
}

void participant::synced(int64_t step) {
  state_.step = step;
  if (state_.at == stage::forming)
    state_.at = stage::training;
}

void participant::finished() {
  if (state_.at == stage::training)
    state_.at = stage::finished;
}

void participant::lost_contact(const std::string& problem, int suspect) {
  // After the fence, peers hang up on purpose.
  if (!running())
    return;
  state_.at = stage::broken;
  state_.problem = problem;
  state_.suspect = suspect;
}

void participant::gave_up_on(int rank) {
  if (state_.suspect < 0)
    state_.suspect = rank;
}

void participant::failed(const std::string& failure, failure_kind kind) {
  state_.failure = failure;
  state_.failed_by = kind;
  if (running())
    state_.at = stage::broken;
}

void participant::released() {
  state_ = {.worker = state_.worker};
}

member_report participant::report_to(job_id job) const {
  return job == state_.job ? state_ : member_report{.job = job, .worker = state_.worker};
}

bool participant::running() const {
  return state_.at >= stage::forming && state_.at <= stage::broken;
}

} // namespace troupe
