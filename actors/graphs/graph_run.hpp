#pragma once

#include "actors/graphs/plan.hpp"
#include "actors/groups/pending_call.hpp"
#include "troupe/graph.hpp"

namespace troupe::detail {

/// A compiled graph, as its driver runs it. Executions are sent under the `group_lock`, so all
/// workers get those of all graphs in one order.
class graph_run : public std::enable_shared_from_this<graph_run> {
public:
  static std::shared_ptr<graph_run> compile(const graph& description, const graph_values& outputs,
                                            const graph_options& options);

  const std::string& description() const { return description_; }
  std::shared_ptr<pending_call> submit(const std::string& input);

  /// Under the lock. The first reason stays.
  void end(const std::string& why);

  /// Under the lock. Also fails the executions that are under way.
  void shut_down();

private:
  static value_ref resolve(const graph& description, const graph_value& value);
  static std::vector<planned_piece> pieces_of(const graph& description, const graph::node& call,
                                              size_t rank);
  int enrol(const worker_handle& handle);
  std::vector<planned_call> calls_of(const graph& description);
  std::string backend_among(const std::vector<int>& members) const;
  std::vector<pending_call::part> prepare(graph_plan plan, std::chrono::milliseconds timeout);
  pending_call::part part_for(size_t worker, shared_bytes request) const;

  uint64_t number_ = 0;
  size_t max_in_flight_ = 1;
  worker_list workers_;
  std::vector<std::string> roles_; ///< What each worker runs, for the message that it is lost.
  std::vector<bool> takes_input_;
  std::vector<std::pair<int, size_t>> outputs_;
  std::string description_;

  std::vector<std::weak_ptr<pending_call>> in_flight_;
  uint64_t executions_ = 0;
  std::optional<std::string> ended_;
};

} // namespace troupe::detail
