#include "tests/groups/group_lab.hpp"

#include <ATen/ops/ones.h>

namespace troupe::testing {

BOOST_AUTO_TEST_SUITE(process_groups)

BOOST_FIXTURE_TEST_CASE(any_list_of_workers_is_ranked_by_the_rule_or_in_its_order, group_lab) {
  start_agent("a", {"--cpus", "2"});
  start_agent("b", {"--cpus", "1"});
  const auto pair = started({.workers = 2});
  const auto lone = started({});
  const std::vector list{lone->workers()[0], pair->workers()[1], pair->workers()[0]};

  process_group usual(list);
  BOOST_TEST(usual.backend() == "tcp");
  BOOST_TEST((usual.ranks() ==
              std::vector<worker_ranks>{{2, 3, 1, 0, 1}, {1, 3, 0, 1, 2}, {0, 3, 0, 0, 2}}));
  BOOST_TEST(usual.execute<double>("sum") == std::vector(3, 6.0));
  for (const auto& [name, values] :
       std::map<std::string, texts>{{"RANK", {"0", "1", "2"}},
                                    {"WORLD_SIZE", texts(3, "3")},
                                    {"LOCAL_RANK", {"0", "1", "0"}},
                                    {"LOCAL_WORLD_SIZE", {"2", "2", "1"}},
                                    {"NODE_RANK", {"0", "0", "1"}},
                                    {"MASTER_ADDR", texts(3, "127.0.0.1")}})
    BOOST_TEST(usual.execute<std::string>("variable", name) == values, name);
  const auto ports = usual.execute<std::string>("variable", "MASTER_PORT");
  BOOST_TEST((std::stoi(ports[0]) > 0 && ports == texts(3, ports[0])));
  thrown_by<std::logic_error>([&] { process_group(pair->workers()); },
                              "in a process group already");
  usual.shutdown();
  BOOST_TEST(pair->execute<std::string>("variable", "RANK") == texts(2, "unset"));

  thrown_by<input_error>([&] { process_group(list, {.backend = "shared-memory"}); }, "one node");
  thrown_by<input_error>([&] { process_group(list, {.backend = "nccl"}); }, "needs a GPU");
  thrown_by<input_error>([&] { process_group(list, {.backend = "mpi"}); }, "not \"mpi\"");
  thrown_by<input_error>([&] { process_group({list[0], list[0]}); }, "twice");
  const process_group listed(list, {.in_list_order = true});
  BOOST_TEST((listed.ranks() ==
              std::vector<worker_ranks>{{0, 3, 0, 0, 1}, {1, 3, 1, 0, 2}, {2, 3, 1, 1, 2}}));
  BOOST_TEST(pair->execute<std::string>("variable", "RANK") == (texts{"2", "1"}));
  BOOST_TEST(listed.execute<double>("sum") == std::vector(3, 6.0));
}

BOOST_FIXTURE_TEST_CASE(nobody_is_left_waiting_in_a_collective, one_node) {
  const auto group = started({.workers = 3});
  for (const char* backend : {"shared-memory", "gloo"}) {
    BOOST_TEST_INFO_SCOPE(backend);
    std::filesystem::remove(fired);
    std::filesystem::remove(log);
    std::optional<process_group> world(std::in_place, group->workers(),
                                       process_group_options{backend});
    BOOST_TEST(
        thrown_by<remote_error>([&] { group->execute("sum_but_rank_one_throws"); }, "not today")
            .rank() == 1);
    thrown_by<remote_error>([&] { group->execute("sum"); }, "has ended: rank 1 threw: not today");

    world.emplace(group->workers(), process_group_options{backend});
    const auto waiting = group->execute_single_async(0, "barrier", log);
    wait_for_notes("waiting", 1);
    waiting.cancel();
    thrown_by<call_cancelled>([&] { waiting.get(); }, "barrier");

    world.emplace(group->workers(), process_group_options{backend});
    BOOST_TEST(thrown_by<worker_lost>([&] { group->execute("sum_but_rank_one_dies_once", fired); },
                                      "signal 9")
                   .rank() == 1);
    BOOST_TEST(world->ended().has_value());
    group->replace_workers({1});
    world.emplace(group->workers(), process_group_options{backend});
    BOOST_TEST(group->execute<double>("sum") == std::vector(3, 6.0));
  }
}

BOOST_FIXTURE_TEST_CASE(a_call_on_one_that_has_ended_starts_nowhere, one_node) {
  const auto group = started({.workers = 2});
  process_group world(group->workers());
  const auto refused = [&] { world.execute("note", log, "ran"); };
  const auto waiting = world.execute_async("wait_for_file", log, release);
  const auto queued = world.execute_async("note", log, "ran");
  wait_for_notes("waiting", 2);
  waiting.cancel();
  wait_until("its end", [&] { return world.ended().has_value(); });
  thrown_by<remote_error>(refused, "not started, since its process group has ended: a call was");
  touch_release();
  thrown_by<remote_error>([&] { queued.get(); }, "not started");

  const process_group next(group->workers());
  thrown_by<remote_error>(refused, "not started");
  BOOST_TEST(next.execute<double>("sum") == std::vector(2, 3.0));
  thrown_by<remote_error>([&] { next.execute("sum_but_rank_one_throws"); }, "not today");
  thrown_by<remote_error>([&] { next.execute_single(0, "note", log, "ran"); }, "rank 1 threw");
  world.shutdown();
  thrown_by<std::logic_error>(refused, "it was shut down");
  group->execute("nothing");
  BOOST_TEST(noted("ran").empty());
}

BOOST_FIXTURE_TEST_CASE(averaged_gradients_are_those_of_one_process_with_all_samples, one_node) {
  const auto group = started({.workers = 3});
  const process_group world(group->workers());
  for (const auto& errors :
       world.execute<std::map<std::string, double>>("compare_average", ints{3, 1, 0})) {
    texts names;
    for (const auto& [name, error] : errors) {
      names.push_back(name);
      BOOST_TEST(error < 1e-5, name << " is off by " << error);
    }
    BOOST_TEST(names ==
               (texts{"common", "count", "large", "narrow", "of_rank_one", "table", "tied"}));
  }

  const auto all_say = [&](const at::Tensor& of_rank_two, double weight, const std::string& text) {
    const std::vector start{at::ones({2}), at::ones({2}), of_rank_two};
    for (const auto& said : world.execute<std::string>("average_one", start, weight))
      BOOST_TEST(said.starts_with(text), said);
  };
  all_say(at::ones({2}).add(1e-6), 1, "1");
  all_say(at::ones({2}), 0, "none");
  all_say(at::ones({2}), -1, "average_gradients needs a weight of 0 or more");
  all_say(at::ones({2}).add(0.1), 1, "the ranks have different weights");
  all_say(at::ones({3}), 1, "the tensors of rank 2 differ");
}

BOOST_FIXTURE_TEST_CASE(the_timeout_ends_forming_and_collectives, one_node) {
  const auto group = started({.workers = 2});
  group->execute_single_async(1, "wait_for_file", log, release);
  thrown_by<std::runtime_error>([&] { process_group(group->workers(), {.timeout = 100ms}); },
                                "timed out after 100 ms in forming");
  touch_release();

  const process_group world(group->workers(), {.timeout = 3s});
  thrown_by<remote_error>([&] { world.execute_single(0, "barrier", log); },
                          "rank 0 timed out after 3 s in barrier");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
