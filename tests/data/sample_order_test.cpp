#include "model/data/sample_order.hpp"

#include <boost/test/unit_test.hpp>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

using namespace troupe;

namespace {

/// The samples of an epoch, as `workers` would draw them.
std::vector<int64_t> epoch_of(const sample_order& order, int64_t epoch, int64_t workers = 1) {
  std::vector<int64_t> all;
  std::vector<int64_t> share;
  const auto steps = order.steps_per_epoch();
  for (auto step = epoch * steps; step < (epoch + 1) * steps; ++step) {
    for (int64_t rank = 0; rank < workers; ++rank) {
      order.select(step, index_range{0, order.batch_size(step)}.part(rank, workers), share);
      all.insert(all.end(), share.begin(), share.end());
    }
  }
  return all;
}

std::vector<int64_t> file_order(int64_t samples) {
  std::vector<int64_t> all(static_cast<size_t>(samples));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

} // namespace

BOOST_AUTO_TEST_SUITE(sample_orders)

BOOST_AUTO_TEST_CASE(an_epoch_has_each_sample_once_in_one_order_for_any_number_of_workers) {
  std::mt19937 random(5);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random()) % most; };
  for (int64_t samples = 1; samples < 300; ++samples) {
    const sample_order order(samples, up_to(40), random(), true);
    const auto epoch = up_to(1000);
    auto drawn = epoch_of(order, epoch, up_to(50));
    BOOST_TEST(drawn == epoch_of(order, epoch));
    std::ranges::sort(drawn);
    BOOST_TEST(drawn == file_order(samples));
  }
}

BOOST_AUTO_TEST_CASE(a_worker_draws_its_share_without_going_through_the_others) {
  // Neither a table of these samples nor a pass over one batch of them could ever be finished.
  constexpr int64_t batch = 1'000'000'000'000'000;
  const sample_order order(1000 * batch, batch, 1, true);
  std::vector<int64_t> share;
  order.select(999, index_range{0, batch}.part(batch / 10 - 1, batch / 10), share);
  BOOST_TEST(std::set(share.begin(), share.end()).size() == 10U);
  BOOST_TEST(std::ranges::max(share) < 1000 * batch);
}

BOOST_AUTO_TEST_CASE(epochs_and_seeds_have_orders_of_their_own) {
  const sample_order order(100, 8, 1, true);
  BOOST_TEST(epoch_of(order, 0) != epoch_of(order, 1));
  BOOST_TEST(epoch_of(order, 0) != epoch_of(sample_order(100, 8, 2, true), 0));
  BOOST_TEST(epoch_of(order, 1) != epoch_of(sample_order(100, 8, 2, true), 0));
}

BOOST_AUTO_TEST_CASE(a_file_sorted_by_class_gives_mixed_batches) {
  const auto drawn = epoch_of(sample_order(60'000, 128, 0, true), 0);
  int alike = 0;
  for (size_t at = 1; at < drawn.size(); ++at)
    alike += drawn[at] / 6000 == drawn[at - 1] / 6000 ? 1 : 0;
  // A fair shuffle of ten classes gives 6000 such neighbours, with a deviation of 73.
  BOOST_TEST(std::abs(alike - 6000) < 300);
}

BOOST_AUTO_TEST_CASE(without_shuffling_the_order_is_the_files_and_the_last_batch_is_short) {
  const sample_order order(10, 4, 1, false);
  BOOST_TEST(epoch_of(order, 3) == file_order(10));
  BOOST_TEST(order.batch_size(2) == 2);
  BOOST_TEST(order.batch_size(3) == 4);
}

BOOST_AUTO_TEST_SUITE_END()
