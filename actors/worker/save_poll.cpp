#include "actors/worker/save_poll.hpp"

#include "base/step_meter.hpp"

#include <algorithm>
#include <utility>

namespace troupe {

bool save_poll::agrees(communicator& world, int64_t step, bool is_due, bool asked, bool busy) {
  // Quick steps would feel an exchange of their own in each.
  constexpr std::chrono::milliseconds interval(50);
  constexpr int64_t most_steps = 64;
  if (step < next_step_ && !is_due)
    return false;
  const auto now = clock::now();
  const auto took = std::max(now - std::exchange(last_time_, now), clock::duration(1));
  const auto stride =
      std::min((step - std::exchange(last_step_, step)) * interval / took, most_steps);
  const auto most = host_buffer(std::vector<int64_t>{asked, busy, -stride}, data_type::int64);
  const timed_as peers(activity::waiting);
  world.run({collective_kind::all_reduce, most, reduction::max});
  const auto cells = most.as<int64_t>();
  next_step_ = step - cells[2];
  return (is_due || cells[0] > 0) && cells[1] == 0;
}

} // namespace troupe
