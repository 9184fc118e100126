#pragma once

#include "actors/state/status.hpp"

#include <chrono>
#include <optional>

namespace troupe {

/// Sums up what a job has been through, in memory that does not grow with its length. Pure.
class history_recorder {
public:
  static constexpr size_t most_changes = 16;
  static constexpr size_t most_loss_points = 256;
  static constexpr size_t most_scalars = 128;

  /// The job trains on from before a restart, so the first report covers time that is not ours.
  void adopted();

  /// Lets time pass, of which this process has seen `awake_seconds`.
  void advance(double seconds, double awake_seconds);

  /// How long the job has stood still, if that is to count in the pause that begins now.
  std::chrono::duration<double> stall() const;
  /// It is moving bytes, and so is not stalled.
  void busy() { still_ = 0; }

  /// A generation begins to form, at `step`.
  void formed(const std::string& cause, int64_t step);

  /// It trains. `change` lacks its cause, and is none for the job's first generation.
  void resumed(std::optional<membership_change> change);

  /// Steps or an evaluation have moved. `useful_seconds` is the sum in this generation.
  void moved(const job_progress& now, double useful_seconds);

  /// No worker holds the steps after `step` any more.
  void fell_back(int64_t step);

  void lost_worker() { ++history_.lost_workers; }
  void saved(int64_t step) { history_.checkpoint_step = step; }
  void reported(const std::vector<scalar>& scalars);

  job_history history() const;

private:
  void add_loss(int64_t step, double loss);
  double stalled_seconds(double shortest) const;

  job_history history_;
  bool has_trained_ = false;
  double elapsed_ = 0;
  double useful_ = 0;
  std::optional<double> useful_in_generation_ = 0;
  int64_t step_ = 0;
  int64_t useful_steps_ = 0;
  double still_ = 0;
  double steps_per_second_ = 0;
  std::string cause_;
  int64_t lost_steps_ = 0;
  int64_t stride_ = 1;     ///< The steps that one point of the curve stands for.
  int64_t last_terms_ = 0; ///< How many losses the last point is the mean of.
};

} // namespace troupe
