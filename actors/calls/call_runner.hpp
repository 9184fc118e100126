#pragma once

#include "actors/calls/graph_part.hpp"
#include "actors/calls/process_group_member.hpp"
#include "actors/calls/report_line.hpp"
#include "actors/worker/compute_thread.hpp"

namespace troupe {

/// All that a group's worker holds between calls. It belongs to the compute thread.
class call_runner {
public:
  /// There is one in a process, and it is what `this_worker` asks.
  call_runner(const compute_thread& compute, report_line& reports);

  /// Does what a driver has queued. A `form` is for `joining`.
  call_outcome run(const frame& work, const std::shared_ptr<process_group_member>& joining,
                   const std::stop_token& stop);

  /// The same for a `compile` or an `execute` of `part`.
  call_outcome run(const frame& work, graph_part& part, const std::stop_token& stop);

  const assignment& assigned() const { return assigned_; }
  const std::stop_token& stop() const { return stop_; }
  report_line& reports() const { return reports_; }
  collectives& process_group() const;
  void require_cuda() const { compute_.require_cuda(); }

private:
  void halt_if_gpu_spoilt() const;
  shared_bytes perform(const frame& work, const std::shared_ptr<process_group_member>& joining);
  shared_bytes invoke(const frame& work);

  const compute_thread& compute_;
  report_line& reports_;
  assignment assigned_;
  std::string class_name_;
  std::shared_ptr<void> object_;
  std::shared_ptr<process_group_member> world_;
  const graph_part* graph_ = nullptr; ///< While it executes.
  std::stop_token stop_;
  bool began_ = false; ///< Whether the current call has reached the user's code.
};

} // namespace troupe
