#include "tests/integration/toy_cluster.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(main_job, test_cluster)

BOOST_AUTO_TEST_CASE(fashion_mnist_reaches_its_accuracy_although_rank_zero_is_killed) {
  auto& command = start({"run", TROUPE_SOURCE_DIR "/config/fashion-mnist.ini", "--out", "out"});
  event_follower events(folder / "out");
  const auto pids = pids_of(events.next("ranked"));
  BOOST_TEST_REQUIRE(pids.size() == 4U);
  events.next("step");
  send_signal(pids[0], SIGKILL);
  BOOST_TEST(events.next("lost")["pid"] == pids[0]);
  for (int64_t step = 1000; step < 9380; step += 1000)
    events.next("step", [&](const json& event) { return event["step"] == step; });
  BOOST_TEST(events.next("evaluated")["accuracy"] >= 0.885);
  BOOST_TEST_REQUIRE(command.wait() == 0, command.transcript());

  auto& python = start_with(
      {.argv = {TROUPE_TEST_PYTHON, "-c",
                "import sys, safetensors.numpy as s\n"
                "print(sorted((k, v.shape) for k, v in s.load_file(sys.argv[1]).items()))",
                folder / "out" / "model.safetensors"}});
  BOOST_TEST(python.wait() == 0, python.transcript());
  BOOST_TEST(python.out() == "[('fc1.bias', (256,)), ('fc1.weight', (256, 784)), "
                             "('fc2.bias', (10,)), ('fc2.weight', (10, 256))]\n");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
