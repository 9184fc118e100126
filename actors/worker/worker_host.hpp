#pragma once

#include "actors/protocol/worker_identity.hpp"
#include "actors/worker/compute.hpp"

namespace troupe {

/// Ends the process at once, whatever its compute thread is doing.
[[noreturn]] void exit_worker(const std::string& why, int status);

/// From now on SIGTERM has the worker drained, and a scheduler's warnings do nothing.
void handle_worker_signals();

/// Has the worker drained and replaced, as SIGTERM does.
void ask_to_leave();

/// A worker's actor, and its link to the supervisor.
class worker_host {
public:
  /// `port` is that of `serve_calls`, in a group's worker. Throws `input_error`.
  worker_host(const worker_identity& identity, compute& user_side, uint16_t port);
  ~worker_host();

  compute_listener listener() const;

private:
  struct impl;
  std::unique_ptr<impl> impl_;
};

} // namespace troupe
