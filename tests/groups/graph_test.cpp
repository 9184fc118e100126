#include "examples/graph/crossed_towers.hpp"
#include "tests/groups/group_lab.hpp"
#include "tests/groups/tensor_calls.hpp"

#include <csignal>
#include <random>

namespace troupe::testing {
namespace {

using tensor_list = std::vector<at::Tensor>;
using worker_list = std::vector<worker_handle>;

/// The same step, but each group's activations reach the other through the two ranks 0.
graph_values add_step_through_rank_zero(graph& step, const worker_list& text,
                                        const worker_list& vision) {
  const auto input = step.call(text[0], "read", step.input());
  const auto gathered = [&](const worker_list& group) {
    return step.call_together(group, "gather",
                              one_each{step.call_together(group, "forward", input)})[0];
  };
  const auto of_text = gathered(text);
  const auto of_vision = gathered(vision);
  auto losses = step.call_together(text, "backward", step.call(text[0], "spread", of_vision));
  for (auto& loss : step.call_together(vision, "backward", step.call(vision[0], "spread", of_text)))
    losses.push_back(loss);
  return losses;
}

/// Both networks in one process.
struct plain_towers {
  double step(const at::Tensor& input, double rate) {
    text.zero_grad();
    vision.zero_grad();
    const auto loss = at::mse_loss(text.forward(input), vision.forward(input));
    loss.backward();
    for (const auto* network : {&text, &vision})
      for (const auto& parameter : network->parameters())
        parameter.detach().sub_(parameter.grad(), rate);
    return loss.item<double>();
  }

  crossed::network text{1};
  crossed::network vision{2};
};

/// Random calls on random workers, and the same in one process.
class random_graph {
public:
  random_graph(uint32_t seed, const worker_list& workers) : random_(seed), workers_(workers) {
    for (int calls = 3 + pick(20); calls > 0; --calls)
      pick(3) == 0 ? add_together() : add_single();
  }

  graph_values outputs() const { return {values_.begin() + 1, values_.end()}; }

  tensor_list evaluate(const at::Tensor& input) const {
    tensor_list known{input};
    for (const auto& [sources, salt] : recipes_) {
      tensor_list parts;
      for (const auto source : sources)
        parts.push_back(known[source]);
      known.push_back(stir(parts, salt));
    }
    return {known.begin() + 1, known.end()};
  }

  graph description;

private:
  int pick(size_t count) { return static_cast<int>(random_() % count); }

  graph_values choose(int count, std::vector<int>& sources) {
    graph_values chosen;
    while (count-- > 0)
      chosen.push_back(values_[sources.emplace_back(pick(values_.size()))]);
    return chosen;
  }

  void add_single() {
    auto& [sources, salt] = recipes_.emplace_back(ints(), pick(1000));
    const auto parts = choose(1 + pick(3), sources);
    values_.push_back(description.call(workers_[pick(workers_.size())], "stir", parts, salt));
  }

  void add_together() {
    auto workers = workers_;
    std::ranges::shuffle(workers, random_);
    workers.erase(workers.begin() + 2 + pick(workers.size() - 1), workers.end());
    ints sources;
    const auto own = choose(static_cast<int>(workers.size()), sources);
    const auto more = choose(pick(3), sources);
    const int64_t salt = pick(1000);
    for (const auto& value :
         description.call_together(workers, "stir_together", one_each{own}, more, salt)) {
      values_.push_back(value);
      recipes_.emplace_back(sources, salt + value.rank);
    }
  }

  std::mt19937 random_;
  worker_list workers_;
  graph_values values_{description.input()};
  std::vector<std::pair<ints, int64_t>> recipes_;
};

/// Two workers sum together, or do what the input orders; a third adds up their results.
struct failing_graph : one_node {
  double execute(const compiled_graph& run, int rank, const char* order) const {
    return std::get<0>(run.execute<std::tuple<double>>(std::pair(rank, order)));
  }

  std::unique_ptr<worker_group> pair = started({.workers = 2});
  std::unique_ptr<worker_group> lone = started({});
  graph description;
  graph_values outputs{description.call(
      lone->workers()[0], "total",
      description.call_together(pair->workers(), {"sum_or_fail", "the sum"}, description.input()))};
};

} // namespace

BOOST_AUTO_TEST_SUITE(graphs)

BOOST_FIXTURE_TEST_CASE(crossed_groups_train_a_thousand_steps_as_one_process_does, one_node) {
  constexpr double rate = 0.01;
  for (const auto add : {crossed::add_step, add_step_through_rank_zero}) {
    const auto text = started({.workers = 2, .worker_class = remote_call("tower", 1, rate)});
    const auto vision = started({.workers = 2, .worker_class = remote_call("tower", 2, rate)});
    graph step;
    const compiled_graph run(step, add(step, text->workers(), vision->workers()));
    plain_towers plain;
    std::vector<std::pair<future<std::vector<double>>, double>> steps;
    for (int64_t index = 0; index < 1000; ++index) {
      const auto input = at::randn({1 + index % 7, 10});
      steps.emplace_back(run.execute_async<std::vector<double>>(input), plain.step(input, rate));
    }
    double worst = 0;
    for (const auto& [losses, wanted] : steps)
      for (const double loss : losses.get())
        worst = std::max(worst, std::abs(loss / wanted - 1));
    BOOST_TEST(worst < 1e-3);

    for (const auto& [group, network] :
         {std::pair(text.get(), &plain.text), std::pair(vision.get(), &plain.vision)}) {
      const process_group ranks(group->workers());
      for (const auto& gradients : group->execute<tensor_map>("gradients"))
        for (const auto& item : network->named_parameters())
          BOOST_TEST(gradients.at(item.key()).allclose(item.value().grad(), 1e-3, 1e-5),
                     item.key());
    }
  }
}

BOOST_FIXTURE_TEST_CASE(random_graphs_end_and_equal_one_process, group_lab) {
  start_agent("a", {"--cpus", "3", "--gpus", ""});
  start_agent("b", {"--cpus", "2", "--gpus", ""});
  const auto first = started({.workers = 3});
  const auto second = started({.workers = 2});
  auto workers = first->workers();
  std::ranges::copy(second->workers(), std::back_inserter(workers));
  std::string described;
  for (uint32_t seed = 1; seed <= 30; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const random_graph drawn(seed, workers);
    const compiled_graph run(drawn.description, drawn.outputs());
    described += run.describe();
    std::vector<std::pair<at::Tensor, future<tensor_list>>> executions;
    for (int64_t length = 1; length <= 6; ++length) {
      const auto input = at::arange(length * length) + static_cast<int64_t>(seed);
      executions.emplace_back(input, run.execute_async<tensor_list>(input));
    }
    for (const auto& [input, outputs] : executions) {
      BOOST_TEST_REQUIRE(outputs.wait_for(120s));
      BOOST_TEST(std::ranges::equal(outputs.get(), drawn.evaluate(input), at::equal));
    }
  }
  BOOST_TEST(described.find("over tcp") != std::string::npos);
  BOOST_TEST(described.find("over shared-memory") != std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(a_worker_ends_one_execution_before_it_starts_the_next, one_node) {
  const auto group = started({.workers = 2});
  const auto workers = group->workers();
  graph turns;
  const auto begun =
      turns.call(workers[0], "count_turns", turns.call(workers[0], "turn_of", turns.input()));
  const auto detour = turns.call(workers[1], "remember", begun);
  const compiled_graph run(turns, {turns.call(workers[0], "count_turns", detour)});
  std::vector<future<ints>> executions;
  executions.reserve(100);
  for (int index = 0; index < 100; ++index)
    executions.push_back(run.execute_async<ints>(index));
  BOOST_TEST(executions.back().get() == ints{200});
}

BOOST_FIXTURE_TEST_CASE(a_graph_that_makes_no_sense_is_refused, one_node) {
  const auto group = started({.workers = 2});
  const auto workers = group->workers();
  const auto refused = [&](const std::string& why, const auto& build) {
    graph bad;
    thrown_by<input_error>([&] { compiled_graph(bad, {build(bad)}); }, why);
  };
  refused("cycle: \"a\" takes the result of \"b\", which takes the result of \"a\"",
          [&](graph& bad) {
            return bad.call(workers[1], {"read", "b"},
                            bad.call(workers[0], {"read", "a"}, bad.result_of("b")));
          });
  refused("which runs on its worker after \"a\"", [&](graph& bad) {
    bad.call(workers[0], {"read", "a"}, bad.result_of("b"));
    return bad.call(workers[0], {"read", "b"}, bad.input());
  });
  refused("no call named \"c\"",
          [&](graph& bad) { return bad.call(workers[0], "read", bad.result_of("c")); });
  refused("not of this graph",
          [&](graph& bad) { return bad.call(workers[0], "read", graph().input()); });
  refused("twice",
          [&](graph& bad) { return bad.call_together({workers[0], workers[0]}, "sum")[0]; });
  refused("one_each has 1", [&](graph& bad) {
    return bad.call_together(workers, "read", one_each{{bad.input()}})[0];
  });

  graph unknown;
  const auto misspelt = unknown.call(workers[0], "raed", unknown.input());
  thrown_by<remote_error>([&] { compiled_graph(unknown, {misspelt}); }, "raed");
  graph alone;
  const compiled_graph run(alone, {alone.call(workers[0], "sum")});
  thrown_by<remote_error>([&] { run.execute(0); }, "call_together");
}

BOOST_FIXTURE_TEST_CASE(an_exception_fails_one_execution_and_names_the_call, failing_graph) {
  const compiled_graph run(description, outputs);
  for (const int rank : {0, 1}) {
    thrown_by<remote_error>([&] { execute(run, rank, "throw"); }, "\"the sum\" threw: not today");
    thrown_by<remote_error>([&] { execute(run, rank, "disagree"); }, "Float[3]");
    thrown_by<remote_error>([&] { execute(run, rank, "skip"); }, "\"the sum\" threw");
    BOOST_TEST(execute(run, rank, "") == 8);
  }
}

BOOST_FIXTURE_TEST_CASE(a_death_names_the_call_and_the_graph_is_compiled_again, failing_graph) {
  const compiled_graph run(description, outputs);
  const auto doomed = run.execute_async(std::pair(1, "die"));
  thrown_by<worker_lost>([&] { doomed.get(); }, "which runs \"the sum\"");
  thrown_by<worker_lost>([&] { execute(run, 0, ""); }, "signal 9");
  const int survivor = pair->workers()[0].pid();
  pair->replace_workers({1});
  BOOST_TEST(execute(compiled_graph(description, outputs), 0, "") == 8);
  BOOST_TEST(pair->workers()[0].pid() == survivor);
}

BOOST_FIXTURE_TEST_CASE(a_cancel_ends_an_execution_and_one_by_force_the_graph, one_node) {
  const auto group = started({.workers = 2});
  const auto workers = group->workers();
  const auto chain = [&](graph& calls, const char* first) {
    calls.call(workers[0], first, calls.input());
    return graph_values{calls.call(workers[1], "remember", calls.call(workers[0], "pid"))};
  };
  graph gentle;
  compiled_graph run(gentle, chain(gentle, "wait_for_stop"));
  for (size_t count = 1; count <= 2; ++count) {
    const auto waiting = run.execute_async(log);
    wait_for_notes("waiting", count);
    waiting.cancel();
    thrown_by<call_cancelled>([&] { waiting.get(); }, "of the graph");
  }
  const auto cut_short = run.execute_async(log);
  wait_for_notes("waiting", 3);
  run.shutdown();
  thrown_by<call_cancelled>([&] { cut_short.get(); }, "by a shutdown");
  thrown_by<std::logic_error>([&] { run.execute(log); }, "it was shut down");

  graph stubborn;
  const compiled_graph stuck(stubborn, chain(stubborn, "hang"));
  const auto hanging = stuck.execute_async(log);
  wait_for_notes("hanging", 1);
  hanging.cancel_by_force(2s);
  const auto pids = group->execute<int>("pid");
  BOOST_TEST(pids[0] != workers[0].pid());
  BOOST_TEST(pids[1] == workers[1].pid());
}

BOOST_FIXTURE_TEST_CASE(a_death_stops_the_calls_that_the_survivors_are_in, one_node) {
  const auto group = started({.workers = 2});
  const auto workers = group->workers();
  graph calls;
  const compiled_graph run(calls, calls.call_together(workers, "wait_for_stop", calls.input()));
  const auto doomed = run.execute_async(log);
  wait_for_notes("waiting", 2);
  send_signal(workers[1].pid(), SIGKILL);
  thrown_by<worker_lost>([&] { doomed.get(); }, "signal 9");
  group->replace_workers({1});
  BOOST_TEST(group->execute<int>("pid")[0] == workers[0].pid());
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
