#pragma once

#include "actors/state/script_protocol.hpp"
#include "config/cluster_settings.hpp"
#include "net/endpoint.hpp"

#include <functional>
#include <memory>
#include <variant>

namespace troupe {

/// A runner's way to its job. Any thread may call it.
class runner_link {
public:
  /// Losing the supervisor comes as a `script_over`.
  using order = std::variant<script_prepare, script_begin, script_stop, script_signal,
                             script_remark, script_over, job_event>;
  using report = std::variant<script_ready, script_began, script_vitals, script_failed,
                              script_ended, script_signal, script_remark>;

  /// Connects, and throws as `runtime::connect` does. `wake` runs when an order has come.
  runner_link(const endpoint& supervisor, const cluster_settings& settings,
              std::function<void()> wake);
  ~runner_link();

  /// The address from which this host reaches the supervisor.
  const std::string& local_address() const;

  /// Job 0 is the one with this run id, which is made if there is none. Throws `gate_error`.
  void join(job_id job, const runner_hello& hello);
  void leave();

  std::vector<order> take_orders();

  /// It comes after all output so far.
  void tell(const report& news);

  /// While the job takes output too slowly, a runner that an agent has started waits here, since
  /// its output goes nowhere else. Any other drops the oldest.
  void print(output_chunk chunk);

private:
  struct impl;
  std::unique_ptr<impl> impl_;
};

} // namespace troupe
