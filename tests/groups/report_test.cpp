#include "tests/groups/group_lab.hpp"

#include <ATen/core/Tensor.h>

#include <future>
#include <numeric>

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(reports, one_node)

BOOST_AUTO_TEST_CASE(a_run_after_a_failure_goes_on_from_the_latest_checkpoint) {
  using state = std::pair<int, at::Tensor>;
  ints saved_steps;
  const auto on_report = [&](const group_report& report) {
    if (report.checkpoint)
      saved_steps.push_back(report.checkpoint->as<state>().first);
  };
  executor runner(*driver, {.group = with({.workers = 2, .on_report = on_report})});
  BOOST_TEST(runner.run<int>("count_steps", 5, fired) == (ints{3, 3}));
  BOOST_TEST(runner.failures() == 1);
  BOOST_TEST(saved_steps == (ints{1, 2, 3, 4, 5}));

  const auto& group = runner.group();
  BOOST_TEST((group.metrics(0) == metric_map{{"step", 5}}));
  BOOST_TEST((group.metrics(1) == metric_map{{"total", 15}}));
  BOOST_TEST(group.checkpoint().value().as<state>().second.item<double>() == 15);
  thrown_by<std::invalid_argument>([&] { group.checkpoint()->as<int>(); }, "of another type");
}

BOOST_AUTO_TEST_CASE(all_workers_of_a_call_get_one_checkpoint_and_a_start_forgets_it) {
  const auto group = started({.workers = 2, .resume_from = group_checkpoint::of(7)});
  BOOST_TEST(group->execute<int>("advance_checkpoint", fired) == (ints{7, 7}));
  BOOST_TEST(group->execute<int>("advance_checkpoint", release) == (ints{8, 8}));
  group->shutdown();
  BOOST_TEST(group->checkpoint().value().as<int>() == 9);
  group->start();
  BOOST_TEST(group->checkpoint().value().as<int>() == 7);
}

BOOST_AUTO_TEST_CASE(a_slow_driver_holds_up_its_worker_and_misses_nothing) {
  std::promise<void> go;
  ptrdiff_t most_ahead = 0;
  ints values;
  const auto group =
      started({.on_report = [&, may_go = go.get_future().share()](const group_report& report) {
        may_go.wait_for(patience);
        if (values.size() % 100 == 0)
          most_ahead = std::max(most_ahead, std::ssize(noted("reported")) - std::ssize(values));
        values.push_back(static_cast<int>(report.metrics.at("value")));
      }});
  const auto call = group->execute_async("report_scalars", 1500, log);
  wait_for_notes("reported", 1000);
  go.set_value();
  call.get();
  ints all(1500);
  std::iota(all.begin(), all.end(), 0);
  BOOST_TEST(values == all);
  BOOST_TEST(most_ahead == 1000);
}

BOOST_AUTO_TEST_CASE(a_report_that_the_driver_refuses_fails_its_call) {
  std::unique_ptr<worker_group> group;
  group = started({.on_report = [&](const group_report& report) {
    if (report.metrics.contains("value"))
      throw std::runtime_error("the disk is full");
    if (report.metrics.contains("execute"))
      group->execute("nothing");
    if (report.metrics.contains("shutdown"))
      group->shutdown();
  }});
  const auto refused = [&](const metric_map& metrics, const std::string& text) {
    thrown_by<remote_error>([&] { group->execute("report", metrics); }, text);
  };
  thrown_by<remote_error>([&] { group->execute("report_scalars", 3, log); }, "the disk is full");
  refused({{"value", 1}}, "the driver refused a report: the disk is full");
  refused({{"execute", 1}}, "cannot wait for its own group");
  refused({{"shutdown", 1}}, "cannot wait for its own group");
  refused({{"", 1}}, "a name of 1 to 100 bytes");

  metric_map many;
  while (many.size() + group->metrics().size() < 1000)
    many[std::to_string(many.size())] = 1;
  group->execute("report", many);
  refused({{"last", 1}}, "1000 metrics, and \"last\" is one more");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
