#include "model/exchange/balancer.hpp"

#include "base/step_meter.hpp"

namespace troupe {
namespace {

/// The cells that all members fill, of which the most counts. A row for each member follows.
enum head_cell { seconds, batch_units, least, negated_most, head_cells };
enum row_cell { own_units, pass_seconds, other_seconds, crowded, was_slow, row_cells };

} // namespace

void balancer::restart() {
  balance_ = {};
  steps_ = 0;
}

void balancer::begin_passes() {
  passes_began_ = step_meter::own_seconds();
  if (steps_ > 0)
    return;
  window_began_ = passes_began_;
  window_opened_ = clock::now();
  own_ = {};
  limits_ = {};
}

void balancer::end_passes(int64_t own_units, const unit_limits& limits) {
  ++steps_;
  own_.units += static_cast<double>(own_units);
  own_.pass_seconds += step_meter::own_seconds() - passes_began_;
  limits_ = {std::max(limits_.units, limits.units), limits.least,
             std::min(limits_.most, limits.most)};
}

timed_window balancer::gather(communicator& world) const {
  const auto all =
      host_buffer(std::vector<double>(head_cells + row_cells * world.size()), data_type::float64);
  const auto head = all.as<double>();
  const auto row_of = [&](int member) { return head.subspan(head_cells + row_cells * member); };
  head[seconds] = std::chrono::duration<double>(clock::now() - window_opened_).count();
  head[batch_units] = static_cast<double>(limits_.units);
  head[least] = static_cast<double>(limits_.least);
  head[negated_most] = static_cast<double>(-limits_.most);
  const auto own = row_of(world.rank());
  own[own_units] = own_.units;
  own[pass_seconds] = own_.pass_seconds;
  own[other_seconds] = std::max(step_meter::own_seconds() - window_began_ - own_.pass_seconds, 0.0);
  own[crowded] = world.options().spare_cores ? 0 : 1;
  own[was_slow] = is_slow_ ? 1 : 0;
  const timed_as peers(activity::waiting);
  world.run({collective_kind::all_reduce, all, reduction::max});

  timed_window window{steps_,
                      head[seconds],
                      {static_cast<int64_t>(head[batch_units]), static_cast<int64_t>(head[least]),
                       static_cast<int64_t>(-head[negated_most])}};
  for (int member = 0; member < world.size(); ++member) {
    const auto row = row_of(member);
    window.members.push_back({row[own_units], row[pass_seconds], row[other_seconds],
                              row[crowded] > 0, row[was_slow] > 0});
  }
  return window;
}

std::optional<balance_news> balancer::poll(communicator& world) {
  if (world.size() == 1 || steps_ < balance_.next_window_steps())
    return std::nullopt;
  const auto window = gather(world);
  steps_ = 0;
  const auto news = window.limits.units > 0 ? take(window) : std::nullopt;
  is_slow_ = balance_.is_slow(world.rank());
  return news && news->member == world.rank() ? news : std::nullopt;
}

} // namespace troupe
