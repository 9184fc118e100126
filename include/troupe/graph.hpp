#pragma once

#include "troupe/group.hpp"

#include <variant>

// Calls on workers of any groups, wired to each other, compiled once and executed many times.
// A graph that makes no sense throws `input_error`.

namespace troupe {

namespace detail {
class graph_run;
}

/// The graph's input, or what one call returns on one worker.
struct graph_value {
  uint64_t graph = 0;
  std::string call; ///< Empty for the input.
  int rank = 0;     ///< Among the call's workers.
};

using graph_values = std::vector<graph_value>;

/// An argument that gives each of a call's workers a value of its own: the first the first, and so
/// on.
struct one_each {
  graph_values values;
};

/// A registered function or method, and what the graph calls this use of it.
struct graph_call {
  graph_call(const char* function) : function(function) {}
  graph_call(std::string function, std::string name = {})
      : function(std::move(function)), name(std::move(name)) {}

  std::string function;
  std::string name; ///< By default the function's, with a number if that is taken.
};

/// Describes a graph. Each worker runs its calls in the order in which they are added.
///
/// An argument is a `graph_value`, `graph_values` (which arrive as a vector), `one_each`, or a
/// constant of any type that a call can take.
class graph {
public:
  graph();

  graph_value input() const { return {id_, {}, 0}; }

  /// The result of a call by its name, which may be added later.
  graph_value result_of(const std::string& name, int rank = 0) const;

  /// Adds a call on one worker. It cannot use collectives.
  template <class... Arguments>
  graph_value call(const worker_handle& worker, const graph_call& what,
                   const Arguments&... arguments) {
    return add({what, {worker}, false, {argument_of(arguments)...}}).front();
  }

  /// Adds one call that `workers` make together, and returns the result of each. During it they
  /// are `this_worker::process_group()`, ranked as listed.
  template <class... Arguments>
  graph_values call_together(const std::vector<worker_handle>& workers, const graph_call& what,
                             const Arguments&... arguments) {
    return add({what, workers, true, {argument_of(arguments)...}});
  }

private:
  friend class detail::graph_run;

  using argument = std::variant<std::string, graph_value, graph_values, one_each>;

  struct node {
    graph_call what;
    std::vector<worker_handle> workers;
    bool together = false;
    std::vector<argument> arguments;
  };

  template <class T>
  static argument argument_of(const T& given) {
    if constexpr (std::same_as<T, graph_value> || std::same_as<T, graph_values> ||
                  std::same_as<T, one_each>) {
      return given;
    } else {
      detail::packer out;
      detail::pack(out, given);
      return out.take();
    }
  }

  graph_values add(node added);

  uint64_t id_;
  std::vector<node> nodes_;
  std::map<std::string, size_t> names_;
};

struct graph_options {
  /// The most executions that are under way. One more waits for the oldest.
  int max_in_flight = 16;
  /// For the workers to connect to each other.
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
};

/// A graph that its workers are ready to run. Several threads may use it at once.
///
/// An exception or a cancel fails one execution. The loss of a worker ends the graph: replace the
/// worker, and compile the same description again.
class compiled_graph {
public:
  /// Returns when the workers are connected. One that has been replaced stands for its replacement.
  compiled_graph(const graph& description, const graph_values& outputs,
                 const graph_options& options = {});
  compiled_graph(const compiled_graph&) = delete;
  compiled_graph& operator=(const compiled_graph&) = delete;
  ~compiled_graph();

  /// `Result` has a part for each output: it is a vector, tuple or struct.
  template <class Result = void, class Input>
  Result execute(const Input& input) const {
    return execute_async<Result>(input).get();
  }

  template <class Result = void, class Input>
  future<Result> execute_async(const Input& input) const {
    detail::packer out;
    detail::pack(out, input);
    return {submit(out.take()), false};
  }

  /// Fails the executions that are under way, and disconnects. The workers live on.
  void shutdown();

  /// The calls in the order that compiling has fixed, with the back end of each edge.
  std::string describe() const;

private:
  std::shared_ptr<detail::pending_call> submit(const std::string& input) const;

  std::shared_ptr<detail::graph_run> run_;
};

} // namespace troupe
