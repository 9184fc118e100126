#include "tests/groups/group_lab.hpp"

#include <ATen/ops/arange.h>

#include <future>

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(calls, one_node)

BOOST_AUTO_TEST_CASE(results_are_typed_and_in_rank_order_and_state_stays_in_its_worker) {
  const auto group = started({.workers = 3});
  BOOST_TEST(group->execute<std::string>("label", "r", 2) == (texts{"r0", "r2", "r4"}));
  BOOST_TEST(group->execute_single<std::string>(2, "label", "r", 5) == "r10");

  const auto slow = group->execute_single_async(0, "wait_for_file", log, release);
  const auto all = group->execute_async<int>("pid");
  BOOST_TEST(group->execute_single_async<int>(1, "remember", 7).get() == 7);
  BOOST_TEST(!all.wait_for(10ms));
  touch_release();
  BOOST_TEST(all.get() == pids_of(*group));
  BOOST_TEST(slow.ready());
  BOOST_TEST(group->execute<int>("remember", std::nullopt) == (ints{0, 7, 0}));

  const auto ask_often = [&](int times) {
    int right = 0;
    for (int round = 0; round < 200; ++round)
      right += group->execute<std::string>("label", "", times)[1] == std::to_string(times) ? 1 : 0;
    return right;
  };
  auto other_thread = std::async(std::launch::async, ask_often, 3);
  BOOST_TEST(ask_often(4) + other_thread.get() == 400);
}

BOOST_AUTO_TEST_CASE(a_tensor_larger_than_the_gate_would_queue_goes_there_and_back) {
  const auto group = started({.workers = 2});
  const auto sent = at::arange(10'000'000, at::kLong).view({1000, -1}).t();
  const auto back = group->execute<at::Tensor>("scale", sent);
  BOOST_TEST(back.at(0).equal(sent.mul(0)));
  BOOST_TEST(back.at(1).equal(sent));
}

BOOST_AUTO_TEST_CASE(an_exception_arrives_with_its_rank_and_message_while_others_still_run) {
  const auto group = started({.workers = 2});
  const auto error =
      thrown_by<remote_error>([&] { group->execute("throw_in", 1, release); },
                              R"("throw_in" failed in rank 1 on node a: no \x1b luck)");
  BOOST_TEST(error.rank() == 1);
  BOOST_TEST(error.message() == "no \x1b luck");
  touch_release();

  thrown_by<remote_error>([&] { group->execute("lable"); }, "did you mean \"label\"");
  thrown_by<remote_error>([&] { group->execute("label", "r"); }, "takes 2 arguments, not 1");
  thrown_by<remote_error>([&] { group->execute("label", "r", 1.5); },
                          "argument 2: it is a floating");
  thrown_by<std::invalid_argument>([&] { group->execute<int>("label", "r", 1); }, "it is text");
  thrown_by<input_error>([&] { group->execute_single(-1, "nothing"); }, "no rank -1");
  thrown_by<remote_error>([&] { group->execute("sum"); }, "in no process group");
  BOOST_TEST(group->execute<int>("pid") == pids_of(*group));
}

BOOST_AUTO_TEST_CASE(what_workers_print_reaches_the_driver_by_lines) {
  texts lines;
  const auto keep = [&](int rank, const std::string& line) {
    lines.push_back(std::to_string(rank) + line);
  };
  const auto group = started({.on_output = keep});
  group->execute("print", "one\ntw");
  group->execute("print", "o\nlast");
  group->shutdown();
  BOOST_TEST(lines == (texts{"0one", "0two", "0last"}), boost::test_tools::per_element());
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
