// How the workers of a Python job agree on where they are, and wait for their turn to start.
#include "actors/state/python_agreement.hpp"
#include "actors/state/python_staging.hpp"

#include <boost/test/unit_test.hpp>

namespace troupe {
namespace {

python_standing holder_at(worker_id worker, int64_t operations, worker_id leader = 1) {
  return {.worker = worker, .operations = operations, .started = 1, .leader = leader};
}

python_standing in_job_call(worker_id worker) {
  return {.worker = worker, .waits_at = join_point::boundary};
}

} // namespace

BOOST_AUTO_TEST_SUITE(python_jobs)

BOOST_AUTO_TEST_CASE(the_oldest_worker_founds_the_state_and_leads) {
  const auto agreed = agree(std::vector{in_job_call(3), in_job_call(2)}, 0);
  BOOST_TEST(agreed.holders == std::vector{1});
  BOOST_TEST(agreed.joiners.contains(0));
  BOOST_TEST(agreed.leader == 2);
  BOOST_TEST(!agreed.leader_was_promoted);
}

BOOST_AUTO_TEST_CASE(an_operation_that_one_has_committed_counts_for_all_that_have_its_result) {
  auto members = std::vector{holder_at(1, 7), holder_at(2, 8), holder_at(3, 7)};
  members[0].prepared = 1;
  const auto agreed = agree(members, 0);
  BOOST_TEST(agreed.operations == 8);
  BOOST_TEST(agreed.holders == (std::vector{0, 1}));
  BOOST_TEST(agreed.outdated == std::vector{2});
}

BOOST_AUTO_TEST_CASE(an_operation_that_nobody_has_committed_is_made_again) {
  auto members = std::vector{holder_at(1, 7), holder_at(2, 7)};
  members[0].prepared = 1;
  BOOST_TEST(agree(members, 0).operations == 7);
}

BOOST_AUTO_TEST_CASE(the_oldest_holder_follows_a_lost_leader) {
  const auto agreed = agree(std::vector{in_job_call(5), holder_at(4, 3), holder_at(2, 3)}, 1);
  BOOST_TEST(agreed.leader == 2);
  BOOST_TEST(agreed.leader_was_promoted);
}

BOOST_AUTO_TEST_CASE(only_a_new_process_follows_a_promoted_leader_that_threw) {
  auto members = std::vector{holder_at(3, 5, 2)};
  members[0].leader_was_promoted = 1;
  BOOST_TEST(agree(members, 0).leader == 3);
  BOOST_TEST(agree(members, 2).leader == vacant_lead);
  members.push_back(in_job_call(4));
  BOOST_TEST(agree(members, 2).leader == 4);
}

BOOST_AUTO_TEST_CASE(one_worker_of_each_host_reaches_the_job_before_the_others_start) {
  python_staging staging;
  for (const worker_id worker : {1, 2, 3})
    staging.add(worker, "a");
  staging.add(4, "b");
  BOOST_TEST((staging.may_start(1) && staging.may_start(4)));
  BOOST_TEST((!staging.may_start(2) && !staging.may_start(3)));
  staging.forget(1);
  BOOST_TEST(staging.take_released() == std::vector<worker_id>{2});
  staging.asks(2);
  BOOST_TEST(staging.take_released() == std::vector<worker_id>{3});
  BOOST_TEST(staging.news().first_asking == 2);
  BOOST_TEST(staging.brief() == std::vector<worker_id>{2});
  BOOST_TEST((staging.news() == newcomers{0, 1}));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe
