// Jobs whose model is in parts: split layers, and towers.
#include "tests/integration/toy_cluster.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>
#include <random>

namespace troupe::testing {
namespace {

struct split_cluster : toy_cluster {
  /// In exact mode, so that its result does not depend on the number of replicas.
  toy_job submit_split(settings changes, const arguments& more = {}) {
    changes.insert({{"job.model", "splittable"},
                    {"model.noisy", "true"},
                    {"job.tensor-parallel", "2"},
                    {"job.workers", "2"},
                    {"job.steps", "60"},
                    {"job.exact", "true"},
                    {"optimizer.clip", "0.5"}});
    changes.emplace("job.eval-every", "7");
    return submit(changes, more);
  }

  static std::string model_of(toy_job job) {
    const auto end = job.end();
    BOOST_TEST_REQUIRE(end["state"] == "completed", end);
    return job.model_file();
  }

  static void check_near(toy_job& job, toy_job& reference) {
    BOOST_TEST(largest_difference(read_safetensors(model_of(job)),
                                  read_safetensors(model_of(reference))) < 1e-4);
    const auto score = [](toy_job& of) {
      return of.events.all("evaluated").at(0)["loss"].get<double>();
    };
    BOOST_TEST(std::abs(score(job) - score(reference)) < 1e-4);
  }

  static int pid_of_part(const json& ranked, int part) {
    for (const auto& worker : ranked["workers"])
      if (worker["part"] == part)
        return worker["pid"];
    throw std::runtime_error("no worker has that part: " + ranked.dump());
  }

  /// Waits until the job has done 30 steps, and is held in the next.
  void await_hold(toy_job& job) const {
    wait_until_fired("hold-at-30");
    job.events.next("step", [](const json& event) { return event["step"] == 30; });
  }

  std::string refusal(const settings& changes) {
    const auto result = run({"run", write_job(changes)});
    BOOST_TEST(result.status == 2, result.err);
    return result.err + result.out;
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(split_jobs, split_cluster)

BOOST_AUTO_TEST_CASE(any_mesh_trains_what_one_worker_does) {
  start_nodes(2);
  const settings plain = {
      {"job.model", "splittable"}, {"job.steps", "30"}, {"optimizer.clip", "0.1"}};
  auto reference = submit(plain, {"--workers", "1"});
  for (const auto& [workers, width] : {std::pair("4", "2"), std::pair("3", "3")}) {
    auto job =
        submit(plain, {"--workers", workers, "--set", std::string("job.tensor-parallel=") + width});
    check_near(job, reference);
    BOOST_TEST(job.gap_in_steps() == "");
  }
}

BOOST_AUTO_TEST_CASE(kills_resizes_and_checkpoints_cost_no_step_while_a_replica_lives) {
  start_nodes(1);
  order("slow");
  auto job =
      submit_split({{"job.workers", "4"}, {"job.steps", "endless"}, {"job.max-tries", "50"}});
  auto ranked = job.trains_on(4);
  std::mt19937 random(3);
  for (int round = 0; round < 4; ++round) {
    job.steps_on();
    const auto victim = pids_of(ranked)[random() % 4];
    send_signal(victim, SIGKILL);
    BOOST_TEST(job.events.next("lost")["pid"] == victim);
    ranked = job.trains_on(4);
  }
  BOOST_TEST(
      contains(run({"scale", job.id, "3"}).err, "not a multiple of its job.tensor-parallel"));
  must_run({"checkpoint", job.id});
  must_run({"scale", job.id, "2"});
  job.trains_on(2);
  job.steps_on();
  must_run({"cancel", job.id});
  lift("slow");
  BOOST_TEST(job.gap_in_steps() == "");
  BOOST_TEST(job.events.all("notice").empty());

  const int64_t last = job.events.all("step").back()["step"];
  BOOST_TEST(job.events.all("checkpoint").back()["step"] == last);
  const settings ending = {{"job.steps", std::to_string(last + 5)}};
  BOOST_TEST((model_of(submit_split(ending, {"--resume", "--out", job.out})) ==
              model_of(submit_split(ending))));
}

BOOST_AUTO_TEST_CASE(a_part_with_no_replica_comes_from_the_checkpoint) {
  start_nodes(1);
  order("hold-at-30");
  auto job = submit_split({{"job.checkpoint-every", "20"}});
  const auto ranked = job.trains_on(2);
  event_follower(job.out).next("checkpoint");
  await_hold(job);
  send_signal(pid_of_part(ranked, 1), SIGKILL);
  BOOST_TEST(job.trains_on(2)["step"] == 20);
  lift("hold-at-30");
  BOOST_TEST((model_of(job) == model_of(submit_split({}))));
}

BOOST_AUTO_TEST_CASE(a_checkpoint_loads_on_any_mesh) {
  start_nodes(1);
  const auto train = [&](const std::string& steps, const std::string& width,
                         const arguments& more) {
    auto job = submit_split({{"model.noisy", "false"},
                             {"job.steps", steps},
                             {"job.workers", width},
                             {"job.tensor-parallel", width}},
                            more);
    model_of(job);
    return job;
  };
  const auto out = train("10", "2", {}).out;
  train("20", "1", {"--resume", "--out", out});
  auto job = train("30", "3", {"--resume", "--out", out});
  BOOST_TEST(job.trains_on(3)["step"] == 20);
  auto reference = train("30", "1", {});
  BOOST_TEST(largest_difference(read_safetensors(job.model_file()),
                                read_safetensors(reference.model_file())) < 1e-4);
}

BOOST_AUTO_TEST_CASE(towers_of_unlike_sizes_train_what_one_worker_does_through_a_kill) {
  start_nodes(2);
  const settings plain = {{"job.model", "paired"}, {"job.steps", "60"}, {"optimizer.clip", "0.1"}};
  auto reference = submit(plain, {"--workers", "1"});
  model_of(reference);
  order("hold-at-30");
  auto job = submit(plain, {"--set", "job.towers=right=1,left=3"});
  const auto ranked = job.trains_on(4);
  await_hold(job);
  send_signal(pid_of_part(ranked, 1), SIGKILL);
  BOOST_TEST(job.trains_on(4)["step"] == 30);
  lift("hold-at-30");
  check_near(job, reference);
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(a_mesh_that_does_not_fit_is_refused) {
  start_nodes(1);
  const std::vector<std::pair<settings, std::string>> cases = {
      {{{"job.tensor-parallel", "2"}, {"job.workers", "3"}},
       "a multiple of job.tensor-parallel (2)"},
      {{{"job.tensor-parallel", "2"}}, "\"tangled\" has no layers to split"},
      {{{"job.tensor-parallel", "2"}, {"job.model", "mlp"}, {"model.hidden", "1"}},
       "too few to split among 2"},
      {{{"job.tensor-parallel", "2"}, {"job.model", "streamed"}}, "a stream cannot give"},
      {{{"job.towers", "left=1"}}, "two or more towers"},
      {{{"job.towers", "left=2 right=x"}}, "two or more towers"},
      {{{"job.towers", "left=2, right=1"}, {"job.workers", "2"}}, "at least the 3 that job.towers"},
      {{{"job.towers", "left=1, up=1"}, {"job.model", "paired"}}, "has the towers left, right"}};
  for (const auto& [changes, why] : cases) {
    const auto said = refusal(changes);
    BOOST_TEST(contains(said, why), said);
  }
}

BOOST_AUTO_TEST_CASE(two_tower_matches_images_to_captions_although_a_worker_is_killed) {
  auto& command = start({"run", TROUPE_SOURCE_DIR "/config/two-tower.ini", "--out", "out"});
  event_follower events(folder / "out");
  const auto victim = pid_of_part(events.next("ranked"), 0);
  events.next("step");
  send_signal(victim, SIGKILL);
  BOOST_TEST(events.next("lost")["pid"] == victim);
  BOOST_TEST(events.next("evaluated")["accuracy"] >= 0.8);
  BOOST_TEST(command.wait() == 0, command.transcript());
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
