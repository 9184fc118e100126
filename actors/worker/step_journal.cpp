#include "actors/worker/step_journal.hpp"

#include "base/host_probe.hpp"
#include "model/report/scalar_buffer.hpp"

namespace troupe {
namespace {

/// Rank 0 keeps steps through a long absence of the supervisor. The others only have to cover for
/// what rank 0 had not yet sent when it died.
constexpr size_t most_records_of_rank_0 = 250'000;
constexpr size_t most_records_of_others = 4'096;

constexpr auto rate_window = std::chrono::seconds(3);

/// A step is useful for this many times the mean, and for this long in any case. The rest of it is
/// a stall.
constexpr double most_useful_means = 5;
constexpr double least_stall_seconds = 0.25;

void take_scalars(std::vector<scalar>& into, const std::string& prefix) {
  for (const auto& [name, mean] : scalar_buffer::of_this_process().take())
    into.push_back({prefix + name, real::of(mean)});
}

} // namespace

void step_journal::begin(const form_order& order, int64_t total_steps, int64_t log_every) {
  const std::scoped_lock lock(mutex_);
  order_ = order;
  log_every_ = log_every;
  first_ = true;
  evaluates_ = false;
  news_ = reads_stream_ = waiting_ = false;
  last_step_ = clock::now();
  progress_ = {.step = order.step, .total_steps = total_steps, .loss = progress_.loss};
  marks_ = {{clock::now(), order.step, samples_}};
  records_.clear();
  last_scalars_.clear();
  useful_seconds_ = 0;
  useful_steps_ = 0;
  meter_.restart();
  told_ = {};
  vitals_ = {};
  scalar_buffer::of_this_process().undo();
}

void step_journal::clear() {
  begin({}, 0, 1);
  scalar_buffer::of_this_process().clear();
  const std::scoped_lock lock(mutex_);
  own_steps_ = 0;
}

bool step_journal::note(const step_result& result) {
  const std::scoped_lock lock(mutex_);
  news_ = true;
  last_step_ = clock::now();
  progress_.step = result.step;
  progress_.skipped_steps = result.skipped_so_far;
  progress_.loss = real::of(result.loss);
  samples_ += result.samples;
  ++own_steps_;
  scalar_buffer::of_this_process().commit();
  if (double seconds = meter_.commit(); !result.skipped) {
    if (useful_steps_ > 0)
      seconds = std::min(seconds, least_stall_seconds + most_useful_means * useful_seconds_ /
                                                            static_cast<double>(useful_steps_));
    useful_seconds_ += seconds;
    ++useful_steps_;
  }
  if (result.step <= order_.logged_step || (!first_ && result.step % log_every_ != 0))
    return false;
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  records_.push_back({result.step, order_.generation,
                      result.workers > 0 ? result.workers : order_.place.world_size, progress_.loss,
                      real::of(now.count())});
  take_scalars(records_.back().scalars, "");
  // With scalars, the steps of a long absence would not fit in a message.
  if (records_.size() > most_records_of_others)
    records_[records_.size() - most_records_of_others - 1].scalars = std::vector<scalar>();
  if (records_.size() > (order_.place.rank == 0 ? most_records_of_rank_0 : most_records_of_others))
    records_.pop_front();
  return std::exchange(first_, false);
}

void step_journal::set_length(int64_t total_steps) {
  const std::scoped_lock lock(mutex_);
  progress_.total_steps = total_steps;
}

void step_journal::note_finish() {
  const std::scoped_lock lock(mutex_);
  take_scalars(last_scalars_, "");
  scalar_buffer::of_this_process().commit();
  take_scalars(last_scalars_, "final/");
}

pace step_journal::current_pace() const {
  // A CUDA graph is recorded in the fourth.
  constexpr int64_t slow_first_steps = 4;
  const std::scoped_lock lock(mutex_);
  const auto doing = meter_.read().doing;
  return {.waits = doing == activity::waiting,
          .moves = doing == activity::saving,
          .warms_up = own_steps_ < slow_first_steps,
          .evaluates = evaluates_};
}

step_batch step_journal::batch() {
  const std::scoped_lock lock(mutex_);
  news_ = false;
  const auto now = clock::now();
  if (!marks_.empty() && progress_.step > marks_.back().step) {
    while (marks_.size() > 1 && now - marks_.front().time > rate_window)
      marks_.pop_front();
    const auto from = marks_.front();
    const double seconds = std::chrono::duration<double>(now - from.time).count();
    progress_.samples_per_second = real::of(static_cast<double>(samples_ - from.samples) / seconds);
    progress_.steps_per_second =
        real::of(static_cast<double>(progress_.step - from.step) / seconds);
    marks_.push_back({now, progress_.step, samples_});
  }
  return {order_.place.worker, order_.generation,
          progress_,           {records_.begin(), records_.end()},
          is_starved(),        real::of(useful_seconds_),
          last_scalars_};
}

rank_vitals step_journal::vitals() {
  const auto resident = resident_bytes();
  const std::scoped_lock lock(mutex_);
  const auto now = meter_.read();
  if (const auto steps = static_cast<double>(now.steps - told_.steps); steps > 0) {
    vitals_.data_seconds = real::of((now.data_seconds - told_.data_seconds) / steps);
    vitals_.compute_seconds = real::of((now.compute_seconds - told_.compute_seconds) / steps);
    vitals_.waiting_seconds = real::of((now.waiting_seconds - told_.waiting_seconds) / steps);
  }
  told_ = now;
  vitals_.step = progress_.step;
  vitals_.doing = now.doing;
  vitals_.resident_bytes = resident;
  vitals_.device_bytes = now.device_bytes;
  return vitals_;
}

void step_journal::confirm(int64_t logged_step) {
  const std::scoped_lock lock(mutex_);
  while (!records_.empty() && records_.front().step <= logged_step)
    records_.pop_front();
}

} // namespace troupe
