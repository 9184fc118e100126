// What named worlds must do on every back end. The test is their supervisor.

#include "actors/services.hpp"
#include "base/child_process.hpp"
#include "tests/comm/process_world.hpp"
#include "tests/support/processes.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>

namespace troupe::testing {
namespace {

using namespace std::chrono_literals;

struct world_lab {
  world_lab() {
    ::setenv("TROUPE_HOME", ranks.home().c_str(), 1);
    supervisor.emplace(endpoint{"127.0.0.1", 0},
                       cluster_settings{.heartbeat_interval = 200ms,
                                        .connection_timeout = 3s,
                                        .encrypts = std::getenv("TEST_IN_CLEAR") == nullptr},
                       nullptr);
    address = to_string(supervisor->address());
  }

  void begin(const std::string& name, std::initializer_list<int> processes) {
    scenario = name;
    for (const int process : processes)
      ranks.at(process).type("worlds " + name + " " + std::to_string(process) + " " + address +
                             "\n");
  }

  void finish(std::initializer_list<int> processes) {
    for (const int process : processes) {
      BOOST_TEST_INFO("process " << process);
      BOOST_TEST(await_line(ranks.at(process), "<" + scenario + "> played") == "cleanly");
    }
  }

  void play_through(const std::string& name) {
    begin(name, {0, 1, 2});
    finish({0, 1, 2});
  }

  long cpu_ticks(int process) {
    const auto all = process_stat(ranks.at(process).pid());
    return std::stol(all.at(11)) + std::stol(all.at(12));
  }

  rank_pool ranks{back_end()};
  std::optional<supervisor_service> supervisor;
  std::string address;
  std::string scenario;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(worlds, world_lab)

BOOST_AUTO_TEST_CASE(every_operation_works_with_all_in_flight_at_once) {
  play_through("operations");
}

BOOST_AUTO_TEST_CASE(bad_input_and_ranks_that_disagree_get_an_error_that_spoils_nothing) {
  play_through("bad_input");
}

BOOST_AUTO_TEST_CASE(overlapping_worlds_form_and_work_in_any_order) {
  play_through("any_order");
}

BOOST_AUTO_TEST_CASE(a_killed_sender_fails_its_world_alone_which_forms_again) {
  begin("two_senders", {0, 1, 2});
  await_line(ranks.at(0), "both arrive");
  ranks.kill(1);
  const auto why = await_line(ranks.at(0), "failed:");
  BOOST_TEST(why.find("rank 1") != std::string::npos, why);
  begin("two_senders", {3});
  finish({0, 2, 3});
}

BOOST_AUTO_TEST_CASE(so_does_a_frozen_one_and_it_is_told_when_it_wakes) {
  begin("two_senders", {0, 1, 2});
  await_line(ranks.at(0), "both arrive");
  ranks.freeze(1);
  const auto why = await_line(ranks.at(0), "failed:");
  BOOST_TEST(why.starts_with("world \"a\": rank 1 (pid " + std::to_string(ranks.at(1).pid())), why);
  BOOST_TEST(why.ends_with("was silent for 3 s"), why);
  begin("two_senders", {3});
  ranks.at(1).signal(SIGCONT);
  BOOST_TEST(await_line(ranks.at(1), "sender failed:").starts_with("world \"a\""));
  finish({0, 1, 2, 3});
}

BOOST_AUTO_TEST_CASE(a_member_of_two_busy_worlds_dies_and_both_end) {
  begin("two_busy", {0, 1, 2});
  for (const int process : {0, 1})
    await_line(ranks.at(process), "both busy");
  ranks.kill(2);
  finish({0, 1});
}

BOOST_AUTO_TEST_CASE(an_idle_receive_sleeps) {
  begin("idle", {0, 1});
  await_line(ranks.at(0), "waiting");
  const auto before = cpu_ticks(0);
  std::this_thread::sleep_for(1s); // A hundred ticks, for one that spins.
  BOOST_TEST(cpu_ticks(0) - before <= 5);
  ranks.at(1).type("go\n");
  finish({0, 1});
}

BOOST_AUTO_TEST_CASE(a_leaver_takes_no_message_with_it_and_leaves_nothing_behind) {
  play_through("any_order");
  const auto before = ranks.census_of(0);
  play_through("leaving");
  BOOST_CHECK_NO_THROW(wait_until("threads and descriptors to be freed", [&] {
    const auto now = ranks.census_of(0);
    return now.threads <= before.threads && now.descriptors <= before.descriptors &&
           now.shared_mappings == 0;
  }));
}

BOOST_AUTO_TEST_CASE(worlds_end_with_their_supervisor) {
  begin("orphaned", {0, 1});
  for (const int process : {0, 1})
    await_line(ranks.at(process), "formed");
  supervisor.reset();
  finish({0, 1});
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
