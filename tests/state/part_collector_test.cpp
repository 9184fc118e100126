#include "actors/state/part_collector.hpp"

#include <boost/test/unit_test.hpp>

namespace troupe::testing {
namespace {

struct two_savers {
  /// Worker 1 has the first part. The step also serves as the parcel's number.
  void offer(worker_id worker, int64_t step, uint32_t layout = 0) {
    parts.offered({worker,
                   step,
                   file_kind::checkpoint,
                   {1, step},
                   {static_cast<int>(worker - 1), 2, layout, 10, 0, 20}});
  }

  part_collector::news settle(bool more_may_come = true) {
    return parts.settle([=](const save_id&) { return more_may_come; });
  }

  int64_t begin(int64_t step) {
    offer(2, step);
    offer(1, step);
    return settle().begun.at(0)->number;
  }

  part_collector parts;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(collecting_parts, two_savers)

BOOST_AUTO_TEST_CASE(a_later_checkpoint_waits_for_the_earlier) {
  const auto first = begin(10);
  offer(1, 20);
  offer(2, 20);
  BOOST_TEST(settle().begun.empty());
  parts.finish(first);
  BOOST_TEST(settle().begun.at(0)->first().id.step == 20);
}

BOOST_AUTO_TEST_CASE(parts_that_cannot_make_a_file_are_dropped_and_so_are_late_ones) {
  offer(1, 10);
  BOOST_TEST(settle().dropped.empty());
  BOOST_TEST(settle(false).dropped.size() == 1U);
  offer(2, 10);
  BOOST_TEST(settle().dropped.size() == 1U);
  offer(1, 20);
  offer(2, 20, 7);
  const auto news = settle();
  BOOST_TEST(news.misfits.size() == 1U);
  BOOST_TEST(news.begun.empty());
}

BOOST_AUTO_TEST_CASE(a_lost_worker_ends_an_attempt_unless_all_its_bytes_are_stored) {
  const auto first = begin(10);
  parts.forget(2);
  BOOST_TEST(settle().abandoned == std::vector{first});
  const auto second = begin(20);
  parts.find(second)->stored_bytes = 20;
  parts.forget(2);
  BOOST_TEST(parts.find(second) != nullptr);
}

BOOST_AUTO_TEST_CASE(an_offer_that_is_repeated_starts_a_new_attempt) {
  const auto first = begin(10);
  offer(2, 10);
  BOOST_TEST(settle().begun.at(0)->number != first);
  BOOST_TEST(parts.find(first) == nullptr);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
