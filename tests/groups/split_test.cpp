#include "examples/graph/crossed_towers.hpp"
#include "tests/groups/group_lab.hpp"

namespace troupe::testing {

BOOST_AUTO_TEST_SUITE(split_layers)

BOOST_FIXTURE_TEST_CASE(they_equal_the_plain_ones_in_output_and_gradient, one_node) {
  const auto group = started({.workers = 4});
  for (const int size : {1, 2, 4}) {
    auto workers = group->workers();
    workers.erase(workers.begin() + size, workers.end());
    const process_group ranks(workers);
    for (const auto& shape : std::vector<std::vector<int64_t>>{{5}, {4, 5}, {2, 3, 5}}) {
      for (const auto& errors :
           ranks.execute<std::map<std::string, double>>("compare_split", shape)) {
        BOOST_TEST(errors.size() == 22U);
        for (const auto& [name, error] : errors)
          BOOST_TEST(error < 1e-9, name << " is off by " << error << " on " << size << " ranks");
      }
    }
  }
}

BOOST_FIXTURE_TEST_CASE(dropout_differs_between_shards_and_is_alike_elsewhere, one_node) {
  const auto group = started({.workers = 2});
  const process_group ranks(group->workers());
  const auto drawn = group->execute<std::pair<at::Tensor, at::Tensor>>("drop_split");
  BOOST_TEST(drawn[0].first.equal(drawn[1].first));
  BOOST_TEST(!drawn[0].first[0].equal(drawn[0].first[1]));
  BOOST_TEST(!drawn[0].second.equal(drawn[1].second));
}

BOOST_FIXTURE_TEST_CASE(ranks_with_other_first_weights_use_those_of_rank_zero, one_node) {
  using tensors = std::vector<at::Tensor>;
  const auto as_the_plain_one = [](const std::vector<tensors>& outputs) {
    return std::ranges::all_of(outputs,
                               [](auto& each) { return each[0].allclose(each[1], 0, 1e-5); });
  };
  const auto group = started({.workers = 2});
  std::optional<process_group> ranks(std::in_place, group->workers());
  for (const char* how : {"connect", "share", "load"})
    BOOST_TEST(as_the_plain_one(ranks->execute<tensors>("start_split", how)), how);
  BOOST_TEST(as_the_plain_one(ranks->execute<tensors>("run_kept_split")));
  thrown_by<remote_error>([&] { ranks->execute("start_split", "nothing"); },
                          "different first values of plain.weight");

  // The survivor has shared its weights already, and must still be in step with the newcomer.
  group->replace_workers({0});
  ranks.emplace(group->workers());
  BOOST_TEST(as_the_plain_one(ranks->execute<tensors>("run_kept_split")));
}

BOOST_AUTO_TEST_CASE(a_plan_that_does_not_fit_is_refused_and_changes_nothing) {
  const auto network = std::make_shared<crossed::network>(1);
  const auto split = [&](const split_plan& plan, int size = 2, int rank = 0) {
    return split_module(network, plan, {rank, size, this_worker::process_group});
  };
  thrown_by<input_error>([&] { split({}); }, "names no layer");
  thrown_by<input_error>([&] { split({{"up"}, {"dwon"}}); }, "did you mean \"down\"");
  thrown_by<input_error>([&] { split({{"up"}, {"down"}}, 11); }, "10 outputs, too few");
  thrown_by<input_error>([&] { split({{"up", split_by::row, 3}}); }, "in units of 3");
  thrown_by<input_error>([&] { split({{"up"}}, 2, 2); }, "has no rank 2");
  network->register_parameter("tied", network->down->weight);
  thrown_by<input_error>([&] { split({{"*"}}); }, "down.weight cannot be split");
  BOOST_TEST(network->forward(at::ones({10})).numel() == 10);

  const auto done = split({{"up"}}, 3);
  BOOST_TEST(network->named_parameters()["up.weight"].size(0) == 34);
  thrown_by<input_error>([&] { split({{"up"}}); }, "split already");
  thrown_by<input_error>([&] { network->up->weight.sum(); }, "weight of the split layer \"up\"");
  thrown_by<input_error>([&] { done.load_whole({}); }, "have no tied of the shape [10, 100]");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
