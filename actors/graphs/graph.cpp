#include "troupe/graph.hpp"

#include "actors/graphs/graph_run.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "net/comm/world_messages.hpp"

#include <fmt/format.h>

#include <atomic>

namespace troupe {
namespace {

constexpr size_t most_graph_calls = 100'000;

std::atomic<uint64_t> descriptions_so_far = 0;

} // namespace

graph::graph() : id_(++descriptions_so_far) {}

graph_value graph::result_of(const std::string& name, int rank) const {
  if (name.empty())
    throw input_error("result_of needs the name of a call");
  return {id_, name, rank};
}

graph_values graph::add(node added) {
  auto& name = added.what.name;
  if (added.what.function.empty())
    throw input_error("a call in a graph needs the name of a function");
  if (nodes_.size() >= most_graph_calls)
    throw input_error(fmt::format("a graph has {} calls at most", most_graph_calls));
  if (added.workers.empty() || std::ssize(added.workers) > max_world_size)
    throw input_error(fmt::format("{} is to run on {} workers; a call in a graph has 1 to {}",
                                  in_quotes(added.what.function), added.workers.size(),
                                  max_world_size));
  if (name.empty())
    name = names_.contains(added.what.function)
               ? fmt::format("{} (call {})", added.what.function, nodes_.size() + 1)
               : added.what.function;
  if (!names_.emplace(name, nodes_.size()).second)
    throw input_error("the graph has a call named " + in_quotes(name) + " already");
  graph_values results;
  while (results.size() < added.workers.size())
    results.push_back({id_, name, static_cast<int>(results.size())});
  nodes_.push_back(std::move(added));
  return results;
}

compiled_graph::compiled_graph(const graph& description, const graph_values& outputs,
                               const graph_options& options)
    : run_(detail::graph_run::compile(description, outputs, options)) {}

compiled_graph::~compiled_graph() {
  shutdown();
}

void compiled_graph::shutdown() {
  const detail::group_lock lock;
  run_->shut_down();
}

std::string compiled_graph::describe() const {
  return run_->description();
}

std::shared_ptr<detail::pending_call> compiled_graph::submit(const std::string& input) const {
  return run_->submit(input);
}

} // namespace troupe
