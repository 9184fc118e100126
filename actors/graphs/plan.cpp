#include "actors/graphs/plan.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

#include <deque>
#include <map>
#include <set>

namespace troupe::detail {
namespace {

/// For each call, those that must come first, and whether that is for a value of theirs.
using need_lists = std::vector<std::map<int, bool>>;

need_lists needs_of(const std::vector<planned_call>& calls) {
  need_lists needs(calls.size());
  std::map<int, int> latest_on;
  for (int index = 0; index < std::ssize(calls); ++index) {
    for (const int worker : calls[index].workers) {
      if (latest_on.contains(worker))
        needs[index].emplace(latest_on[worker], false);
      latest_on[worker] = index;
    }
    for (const auto& pieces : calls[index].arguments)
      for (const auto& piece : pieces)
        if (piece.value && piece.value->call >= 0)
          needs[index][piece.value->call] = true;
  }
  return needs;
}

/// Each call that is `left` needs another that is, so following those must come round.
[[noreturn]] void refuse_cycle(const std::vector<planned_call>& calls, const need_lists& needs,
                               const std::set<int>& left) {
  const auto next = [&](int call) {
    return *std::ranges::find_if(needs[call],
                                 [&](auto& need) { return left.contains(need.first); });
  };
  int start = *left.begin();
  for (std::set<int> seen; seen.insert(start).second;)
    start = next(start).first;
  auto text = "the graph has a cycle: " + in_quotes(calls[start].name);
  int call = start;
  do {
    const auto [needed, for_value] = next(call);
    text += fmt::format("{} {} {}", call == start ? "" : ", which",
                        for_value ? "takes the result of" : "runs on its worker after",
                        in_quotes(calls[needed].name));
    call = needed;
  } while (call != start);
  throw input_error(text);
}

std::vector<int> one_order(const std::vector<planned_call>& calls) {
  const auto needs = needs_of(calls);
  std::vector<std::vector<int>> needed_by(calls.size());
  std::vector<size_t> missing(calls.size());
  std::set<int> left;
  std::set<int> ready;
  for (int call = 0; call < std::ssize(calls); ++call) {
    for (const auto& need : needs[call])
      needed_by[need.first].push_back(call);
    missing[call] = needs[call].size();
    (missing[call] == 0 ? ready : left).insert(call);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.extract(ready.begin()).value());
    for (const int later : needed_by[order.back()])
      if (--missing[later] == 0)
        ready.insert(left.extract(later));
  }
  if (!left.empty())
    refuse_cycle(calls, needs, left);
  return order;
}

class planner {
public:
  planner(const std::vector<planned_call>& calls, int workers, const std::string& prefix,
          const backend_chooser& choose)
      : calls_(calls), prefix_(prefix), choose_(choose), slots_(workers) {
    plan_.programs.resize(workers);
    for (const auto& call : calls)
      for (size_t rank = 0; rank < call.workers.size(); ++rank)
        for (const auto& piece : call.arguments[rank])
          if (piece.value && piece.value->call >= 0 && maker(*piece.value) != call.workers[rank])
            takers_[*piece.value].insert(call.workers[rank]);
  }

  graph_plan finish(const std::vector<value_ref>& outputs) {
    for (const int call : one_order(calls_))
      for (int rank = 0; rank < std::ssize(calls_[call].workers); ++rank)
        add_step({call, rank});
    for (const auto& value : outputs) {
      auto& own = plan_.programs[maker(value)].outputs;
      plan_.outputs.emplace_back(maker(value), own.size());
      own.push_back(slots_[maker(value)].at(value));
    }
    return std::move(plan_);
  }

private:
  int maker(const value_ref& value) const { return calls_[value.call].workers[value.rank]; }

  int new_slot(int worker, const value_ref& value) {
    return slots_[worker][value] = plan_.programs[worker].slots++;
  }

  /// The seat of `worker` in the world of `members`.
  int seat(int worker, const std::vector<int>& members) {
    const auto [world, fresh] = worlds_.try_emplace(members);
    const auto backend = fresh ? choose_(members) : "";
    for (int rank = 0; fresh && rank < std::ssize(members); ++rank) {
      auto& seats = plan_.programs[members[rank]].seats;
      world->second[members[rank]] = static_cast<int>(seats.size());
      seats.push_back({fmt::format("{}, world {}", prefix_, worlds_.size()), rank,
                       static_cast<int>(members.size()), backend});
    }
    return world->second.at(worker);
  }

  int edge(int worker, int other) {
    return seat(worker, {std::min(worker, other), std::max(worker, other)});
  }

  /// Has `step` receive `value` unless its worker has it, and all that was sent before it.
  int fetch(int worker, const value_ref& value, graph_step& step) {
    if (value.call < 0)
      return 0;
    auto& coming = under_way_[{maker(value), worker}];
    for (; !slots_[worker].contains(value); coming.pop_front())
      step.receives.emplace_back(edge(worker, maker(value)), new_slot(worker, coming.front()));
    return slots_[worker].at(value);
  }

  void add_step(const value_ref& made) {
    const auto& call = calls_[made.call];
    const int worker = maker(made);
    graph_step step{.name = call.name, .function = call.function};
    for (const auto& piece : call.arguments[made.rank])
      step.arguments.push_back({piece.bytes, piece.value ? fetch(worker, *piece.value, step) : -1});
    step.slot = new_slot(worker, made);

    const auto backend = [&](int index) { return plan_.programs[worker].seats[index].backend; };
    auto& text = plan_.description;
    text += fmt::format("{} on worker {}", in_quotes(call.name), worker);
    if (call.together) {
      step.partners = seat(worker, call.workers);
      text += fmt::format(", rank {} of {} over {}", made.rank, call.workers.size(),
                          backend(step.partners));
    }
    for (const int taker : takers_[made]) {
      step.sends.push_back(edge(worker, taker));
      under_way_[{worker, taker}].push_back(made);
      text += fmt::format("; to worker {} over {}", taker, backend(step.sends.back()));
    }
    text += '\n';
    plan_.programs[worker].steps.push_back(std::move(step));
  }

  const std::vector<planned_call>& calls_;
  const std::string& prefix_;
  const backend_chooser& choose_;
  graph_plan plan_;
  std::map<value_ref, std::set<int>> takers_;                      ///< Other than its maker.
  std::vector<std::map<value_ref, int>> slots_;                    ///< For each worker.
  std::map<std::vector<int>, std::map<int, int>> worlds_;          ///< Each member's seat.
  std::map<std::pair<int, int>, std::deque<value_ref>> under_way_; ///< Sent, and not received.
};

} // namespace

graph_plan plan_graph(const std::vector<planned_call>& calls, const std::vector<value_ref>& outputs,
                      int workers, const std::string& prefix, const backend_chooser& choose) {
  return planner(calls, workers, prefix, choose).finish(outputs);
}

} // namespace troupe::detail
