#include "model/report/scalar_buffer.hpp"

#include "base/step_meter.hpp"
#include "base/text.hpp"
#include "troupe/report.hpp"

#include <stdexcept>
#include <utility>

namespace troupe {

scalar_buffer& scalar_buffer::of_this_process() {
  static scalar_buffer buffer;
  return buffer;
}

void scalar_buffer::report(const std::string& name, double value) {
  if (name.empty() || name.size() > longest_name)
    throw std::invalid_argument("report_scalar needs a name of 1 to 100 bytes, not " +
                                in_quotes(name));
  std::unique_lock lock(mutex_);
  if (sink_) {
    lock.unlock();
    return sink_(name, value);
  }
  if (series_.size() == most_names && !series_.contains(name))
    throw std::invalid_argument("report_scalar was given " + in_quotes(name) +
                                ", but a job can have 64 names at most");
  auto& open = series_[name].open;
  open.total += value;
  ++open.count;
}

void scalar_buffer::divert(std::function<void(const std::string&, double)> sink) {
  const std::scoped_lock lock(mutex_);
  sink_ = std::move(sink);
}

void scalar_buffer::commit() {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, each] : series_) {
    const auto open = std::exchange(each.open, {});
    each.committed.total += open.total;
    each.committed.count += open.count;
  }
}

void scalar_buffer::undo() {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, each] : series_)
    each.open = {};
}

std::map<std::string, double> scalar_buffer::take() {
  return take(&series::committed);
}

std::map<std::string, double> scalar_buffer::take_open() {
  return take(&series::open);
}

std::map<std::string, double> scalar_buffer::take(sum series::* which) {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, double> means;
  for (auto& [name, each] : series_)
    if (const auto [total, count] = std::exchange(each.*which, {}); count > 0)
      means[name] = total / static_cast<double>(count);
  return means;
}

void scalar_buffer::clear() {
  const std::scoped_lock lock(mutex_);
  series_.clear();
}

void report_scalar(const std::string& name, double value) {
  scalar_buffer::of_this_process().report(name, value);
}

loading_data::loading_data() : before_(static_cast<int>(step_meter::enter(activity::data))) {}

loading_data::~loading_data() {
  step_meter::enter(static_cast<activity>(before_));
}

} // namespace troupe
