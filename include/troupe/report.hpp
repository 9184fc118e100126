#pragma once

#include <string>

// What a model or a loop can add to a job's events, its plots and `troupe watch`.

namespace troupe {

/// Adds a value to the series `name`, from any thread. Each logged step gets the mean of what rank
/// 0 has reported since the one before; a step that is undone counts for nothing. Throws
/// `std::invalid_argument` for an empty name, one of more than 100 bytes, or a job's 65th.
///
/// In a group's worker it is a `this_worker::report` of one metric, which does not wait for the
/// driver unless 1,000 are under way.
void report_scalar(const std::string& name, double value);

/// While it lives, the step's time counts as spent on data. It is for a loop that loads its own,
/// and does nothing on another thread than the step's.
class loading_data {
public:
  loading_data();
  loading_data(const loading_data&) = delete;
  loading_data& operator=(const loading_data&) = delete;
  ~loading_data();

private:
  int before_;
};

} // namespace troupe
