#pragma once

#include "actors/calls/graph_program.hpp"

#include <functional>

// Turns a graph into a program for each worker. Pure: workers and calls are numbers here.
//
// Compiling puts all calls in one order, in which each comes after those whose values it takes.
// A worker takes its calls in that order, a send waits for nobody, and an edge delivers in that
// order too. So the earliest call that has not ended has all its values and all its workers, and
// cannot be stuck.

namespace troupe::detail {

/// The result of `call` on its worker number `rank`, or for -1 the input.
struct value_ref {
  int call = -1;
  int rank = 0;

  auto operator<=>(const value_ref&) const = default;
};

struct planned_piece {
  std::string bytes;
  std::optional<value_ref> value;
};

struct planned_call {
  std::string name;
  std::string function;
  std::vector<int> workers;
  bool together = false;
  std::vector<std::vector<planned_piece>> arguments; ///< For each of its workers.
};

struct graph_plan {
  std::vector<graph_program> programs;
  std::vector<std::pair<int, size_t>> outputs; ///< A worker, and the place among its outputs.
  std::string description;
};

/// The back end for a world of these workers.
using backend_chooser = std::function<std::string(const std::vector<int>& workers)>;

/// The names of its worlds start with `prefix`. Throws `input_error` for a cycle.
graph_plan plan_graph(const std::vector<planned_call>& calls, const std::vector<value_ref>& outputs,
                      int workers, const std::string& prefix, const backend_chooser& choose);

} // namespace troupe::detail
