#include "actors/graphs/graph_run.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>
#include <set>

namespace troupe::detail {
namespace {

constexpr int most_in_flight = 1000;

uint64_t graphs_so_far = 0;

std::string role_of(const graph_program& program) {
  constexpr size_t most_names = 4;
  std::vector<std::string> names;
  for (const auto& step : program.steps | std::views::take(most_names))
    names.push_back(in_quotes(step.name));
  return fmt::format(", which runs {}{},", fmt::join(names, ", "),
                     program.steps.size() > most_names ? " and more" : "");
}

bool reads_input(const graph_step& step) {
  return std::ranges::any_of(step.arguments, [](auto& piece) { return piece.slot == 0; });
}

} // namespace

value_ref graph_run::resolve(const graph& description, const graph_value& value) {
  if (value.graph != description.id_)
    throw input_error("a value is not of this graph; get it from input, call or result_of");
  if (value.call.empty())
    return {};
  const auto found = description.names_.find(value.call);
  if (found == description.names_.end()) {
    const auto names = description.names_ | std::views::keys;
    throw input_error("the graph has no call named " + in_quotes(value.call) +
                      did_you_mean(value.call, std::vector(names.begin(), names.end())));
  }
  if (const auto size = std::ssize(description.nodes_[found->second].workers);
      value.rank < 0 || value.rank >= size)
    throw input_error(fmt::format("{} has no rank {}; its ranks are 0 to {}", in_quotes(value.call),
                                  value.rank, size - 1));
  return {static_cast<int>(found->second), value.rank};
}

std::vector<planned_piece> graph_run::pieces_of(const graph& description, const graph::node& call,
                                                size_t rank) {
  std::vector<planned_piece> pieces{{list_opening(call.arguments.size())}};
  const auto add = [&](const graph_value& value) {
    pieces.push_back({.value = resolve(description, value)});
  };
  for (const auto& argument : call.arguments) {
    if (const auto* constant = std::get_if<std::string>(&argument)) {
      pieces.push_back({*constant});
    } else if (const auto* value = std::get_if<graph_value>(&argument)) {
      add(*value);
    } else if (const auto* list = std::get_if<graph_values>(&argument)) {
      pieces.push_back({list_opening(list->size())});
      std::ranges::for_each(*list, add);
    } else if (const auto& values = std::get<one_each>(argument).values;
               values.size() == call.workers.size()) {
      add(values[rank]);
    } else {
      throw input_error(fmt::format("{} has {} workers, and its one_each has {} values",
                                    in_quotes(call.what.name), call.workers.size(), values.size()));
    }
  }
  return pieces;
}

int graph_run::enrol(const worker_handle& handle) {
  auto worker = handle.worker_;
  while (worker->replacement)
    worker = worker->replacement;
  if (!workers_.empty() && worker->cluster != workers_.front()->cluster)
    throw input_error("the workers of a graph must be of one cluster");
  const auto found = std::ranges::find(workers_, worker);
  if (found != workers_.end())
    return static_cast<int>(found - workers_.begin());
  workers_.push_back(worker);
  return static_cast<int>(workers_.size()) - 1;
}

std::vector<planned_call> graph_run::calls_of(const graph& description) {
  std::vector<planned_call> calls;
  for (const auto& node : description.nodes_) {
    planned_call call{node.what.name, node.what.function, {}, node.together};
    for (const auto& handle : node.workers) {
      call.arguments.push_back(pieces_of(description, node, call.workers.size()));
      call.workers.push_back(enrol(handle));
    }
    if (std::set(call.workers.begin(), call.workers.end()).size() < call.workers.size())
      throw input_error(in_quotes(call.name) + " has a worker in its list twice");
    calls.push_back(std::move(call));
  }
  return calls;
}

std::string graph_run::backend_among(const std::vector<int>& members) const {
  std::set<std::string> nodes;
  std::set<std::pair<std::string, int>> gpus;
  bool nccl = true;
  for (const int index : members) {
    const auto& terms = workers_[index]->terms;
    nodes.insert(terms.node);
    // NCCL refuses two ranks that it knows to be on one GPU.
    nccl = nccl && terms.kind.cuda &&
           (terms.kind.own_host_id || gpus.emplace(terms.node, terms.gpus.at(0)).second);
  }
  return name_of(nccl ? backend::nccl : nodes.size() == 1 ? backend::shared_memory : backend::tcp);
}

std::vector<pending_call::part> graph_run::prepare(graph_plan plan,
                                                   std::chrono::milliseconds timeout) {
  outputs_ = std::move(plan.outputs);
  const auto threads = threads_by_address(workers_);
  std::vector<pending_call::part> orders;
  for (auto& program : plan.programs) {
    const auto index = orders.size();
    const auto& worker = *workers_[index];
    description_ += fmt::format("worker {} is pid {} on node {}\n", index, worker.pid,
                                printable(worker.terms.node));
    roles_.push_back(role_of(program));
    takes_input_.push_back(std::ranges::any_of(program.steps, reads_input));
    program.graph = number_;
    program.host_threads = threads.at(worker.terms.address);
    program.timeout_ms = timeout.count();
    orders.push_back(part_for(index, packed(program)));
  }
  description_ += plan.description;
  return orders;
}

pending_call::part graph_run::part_for(size_t worker, shared_bytes request) const {
  return {.worker = workers_[worker],
          .rank = workers_[worker]->ranks.rank,
          .request = std::move(request),
          .role = roles_[worker]};
}

std::shared_ptr<graph_run> graph_run::compile(const graph& description, const graph_values& outputs,
                                              const graph_options& options) {
  if (description.nodes_.empty())
    throw input_error("the graph has no call");
  if (options.max_in_flight < 1 || options.max_in_flight > most_in_flight)
    throw input_error(fmt::format("graph_options.max_in_flight must be from 1 to {}, not {}",
                                  most_in_flight, options.max_in_flight));
  if (options.timeout.count() <= 0)
    throw input_error("a graph's timeout must be more than 0");
  std::vector<value_ref> wanted;
  for (const auto& value : outputs)
    if (wanted.emplace_back(resolve(description, value)).call < 0)
      throw input_error("an output of a graph must be the result of a call, not its input");

  auto run = std::make_shared<graph_run>();
  group_lock lock;
  run->number_ = ++graphs_so_far;
  run->max_in_flight_ = static_cast<size_t>(options.max_in_flight);
  const auto calls = run->calls_of(description);
  // Other drivers name their worlds at the same supervisor.
  std::random_device random;
  auto plan = plan_graph(calls, wanted, static_cast<int>(run->workers_.size()),
                         fmt::format("graph {:08x}{:08x}", random(), random()),
                         [&](const auto& members) { return run->backend_among(members); });
  const auto compiling = pending_call::start(signal_kind::compile, "compiling the graph",
                                             run->prepare(std::move(plan), options.timeout));
  try {
    if (!compiling->await(lock, deadline_after(options.timeout)))
      throw std::runtime_error(fmt::format(
          "compiling the graph timed out after {}; a worker may be busy with an earlier call",
          format_duration(options.timeout)));
  } catch (const std::exception& error) {
    run->end(error.what());
    throw;
  }
  return run;
}

std::shared_ptr<pending_call> graph_run::submit(const std::string& input) {
  const auto with_input = packed(std::tie(number_, input));
  const auto without = packed(std::pair(number_, ""));
  group_lock lock;
  lock.wait(never(), [this] {
    std::erase_if(in_flight_, [](const auto& weak) {
      const auto each = weak.lock();
      return !each || each->ended();
    });
    return in_flight_.size() < max_in_flight_ || ended_ ||
           std::ranges::any_of(workers_, [](auto& each) { return each->lost.has_value(); });
  });
  if (ended_)
    throw std::logic_error("the graph has ended, since " + *ended_ + "; compile it again");
  std::vector<pending_call::part> parts;
  while (parts.size() < workers_.size())
    parts.push_back(part_for(parts.size(), takes_input_[parts.size()] ? with_input : without));
  auto call = pending_call::start(signal_kind::execute,
                                  fmt::format("execution {} of the graph", executions_ + 1),
                                  std::move(parts));
  ++executions_;
  in_flight_.push_back(call);
  call->free_waiters = [self = shared_from_this()] { self->end("it was cancelled by force"); };
  call->read_whole = [self = shared_from_this()](const pending_call& done, const auto& take) {
    std::vector<std::vector<loose_value>> by_worker;
    for (const auto& each : done.parts())
      by_worker.push_back(unpacked<std::vector<loose_value>>(each.bytes));
    loose_value all{list_opening(self->outputs_.size())};
    for (const auto& [worker, place] : self->outputs_)
      all.append(by_worker[worker][place]);
    unpacker in(all.bytes, all.tensors);
    take(in);
  };
  return call;
}

void graph_run::end(const std::string& why) {
  if (ended_)
    return;
  ended_ = why;
  for (const auto& each : workers_)
    each->tell(signal_kind::end_graph, number_, share(why));
  group_lock::notify();
}

void graph_run::shut_down() {
  for (const auto& weak : in_flight_)
    if (const auto execution = weak.lock())
      execution->abandon();
  end("it was shut down");
}

} // namespace troupe::detail
