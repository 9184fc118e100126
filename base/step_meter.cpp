#include "base/step_meter.hpp"

#include <utility>

namespace troupe {
namespace {

thread_local step_meter* attached_meter = nullptr;

} // namespace

const char* name_of(activity doing) {
  constexpr const char* names[] = {"data",    "compute", "waiting", "saving",
                                   "resting", "unheard", ""};
  return names[static_cast<int>(doing)];
}

void step_meter::attach() {
  attached_meter = this;
}

activity step_meter::enter(activity next) {
  if (attached_meter == nullptr)
    return activity::resting;
  const std::scoped_lock lock(attached_meter->mutex_);
  attached_meter->book_elapsed();
  return std::exchange(attached_meter->sums_.doing, next);
}

double step_meter::own_seconds() {
  if (attached_meter == nullptr)
    return 0;
  const std::scoped_lock lock(attached_meter->mutex_);
  attached_meter->book_elapsed();
  return attached_meter->own_seconds_;
}

void step_meter::note_device_bytes(int64_t bytes) {
  if (attached_meter != nullptr)
    attached_meter->device_bytes_ = bytes;
}

void step_meter::restart() {
  const std::scoped_lock lock(mutex_);
  sums_ = {.doing = sums_.doing};
  open_step_ = {};
  since_ = clock::now();
  device_bytes_ = 0;
}

double step_meter::commit() {
  const std::scoped_lock lock(mutex_);
  book_elapsed();
  const auto [data, compute, waiting, saving, resting] = std::exchange(open_step_, {});
  ++sums_.steps;
  sums_.data_seconds += data;
  sums_.compute_seconds += compute;
  sums_.waiting_seconds += waiting;
  return data + compute + waiting;
}

step_meter::reading step_meter::read() const {
  const std::scoped_lock lock(mutex_);
  auto now = sums_;
  now.device_bytes = device_bytes_;
  return now;
}

void step_meter::book_elapsed() {
  const auto now = clock::now();
  const auto seconds = std::chrono::duration<double>(now - std::exchange(since_, now)).count();
  open_step_[static_cast<size_t>(sums_.doing)] += seconds;
  own_seconds_ += sums_.doing <= activity::compute ? seconds : 0;
}

} // namespace troupe
