#pragma once

#include "actors/calls/graph_program.hpp"
#include "actors/calls/signals.hpp"
#include "net/world/member.hpp"

namespace troupe {

/// Runs a worker's share of a graph. All but `end` belongs to the compute thread.
///
/// Every execution takes every step, or the edges would get out of step. After a failure or a
/// cancel, a step calls nothing and sends word that its value is missing.
class graph_part {
public:
  /// Calls a function of the worker's with these arguments.
  using caller = std::function<loose_value(const std::string& function, const loose_value&)>;

  explicit graph_part(graph_program program) : program_(std::move(program)) {}

  const graph_program& program() const { return program_; }

  /// Returns when all its worlds have formed.
  void connect();

  call_outcome execute(std::string_view input, const caller& call, const std::stop_token& stop);

  /// Those of the running call. Throws `std::logic_error` if it was not added with others.
  collectives& partners() const;

  /// Breaks its worlds, which makes its neighbours end theirs. Any thread; never blocks.
  void end(const std::string& why);

private:
  class call_partners;
  using slot = std::optional<loose_value>;

  slot run_step(const graph_step& step, const caller& call, call_outcome& outcome);
  loose_value arguments_of(const graph_step& step) const;
  slot receive(int seat);
  void send(const slot& value, int seat);

  graph_program program_;
  std::vector<slot> slots_;
  collectives* partners_ = nullptr;

  std::mutex mutex_; ///< Held to change what follows, and by `end` to read it.
  std::vector<std::shared_ptr<detail::world_member>> members_;
  std::optional<std::string> ended_;
};

} // namespace troupe
