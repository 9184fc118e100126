// Worlds through the public interface and a real supervisor. tests/comm has their operations.
#include "tests/groups/group_lab.hpp"
#include "troupe/world.hpp"

#include <ATen/ops/full.h>

#include <csignal>

namespace troupe::testing {

BOOST_AUTO_TEST_SUITE(named_worlds)

BOOST_FIXTURE_TEST_CASE(workers_and_a_process_started_by_hand_meet_by_name, one_node) {
  using sum_and_backend = std::pair<double, std::string>;
  const auto group = started({.workers = 2});
  const world_options by_hand{.supervisor = address};
  for (const int rank : {0, 1}) {
    group->execute_single(rank, "join", "pair", rank, 2);
    group->execute_single(rank, "join", "all", rank, 3);
  }
  thrown_by<input_error>([&] { join_world("all", 1, 3, by_hand); }, "cannot join world \"all\"");
  thrown_by<input_error>([&] { join_world("all", 3, 3, by_hand); }, "has no rank 3");
  auto all = join_world("all", 2, 3, by_hand);
  thrown_by<input_error>([&] { join_world("all", 2, 3, by_hand); }, "already");
  thrown_by<input_error>([&] { find_world("alll"); }, "did you mean \"all\"");

  const auto sums = group->execute_async<sum_and_backend>("sum_in", "all");
  const auto own = at::full({}, 3.0);
  find_world("all").all_reduce(own);
  BOOST_TEST(own.item<double>() == 6);
  BOOST_TEST((sums.get() == std::vector(2, sum_and_backend{6, "shared-memory"})));

  all.leave();
  thrown_by<remote_error>([&] { group->execute("sum_in", "all"); }, "rank 2 has left");
  BOOST_TEST(group->execute<sum_and_backend>("sum_in", "pair").front().first == 3);

  const auto waiting = group->execute_single_async(0, "sum_in", "pair");
  send_signal(group->workers()[1].pid(), SIGKILL);
  thrown_by<remote_error>([&] { waiting.get(); }, "world \"pair\"");
  group->replace_workers({1});
  for (const int rank : {1, 0})
    group->execute_single(rank, "join", "pair", rank, 2);
  BOOST_TEST(group->execute<sum_and_backend>("sum_in", "pair").front().first == 3);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
