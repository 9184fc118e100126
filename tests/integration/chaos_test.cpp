#include "tests/integration/toy_cluster.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>
#include <numeric>
#include <random>
#include <set>

namespace troupe::testing {
namespace {

unsigned number_from(const char* variable, unsigned fallback) {
  const char* text = std::getenv(variable);
  return text == nullptr ? fallback : static_cast<unsigned>(std::stoul(text));
}

/// Waits from checkpoint to checkpoint, since a long job outlasts the deadline of any one wait.
json follow_to_end(toy_job& job, size_t steps) {
  while (job.events.next("checkpoint")["step"] < steps) {
  }
  return job.end();
}

constexpr size_t steps_per_fault = 250;

enum fault : uint8_t {
  death,
  freeze,
  scaling,
  draining,
  restart,
  restart_in_regroup,
  exception,
  dead_link,
  slow_disk,
  second_job,
  kinds_of_fault
};

/// Strikes a job, and returns only when each fault has shown itself. Each fault has steps of its
/// own, so the job cannot end before the last, however slow this machine is at faults.
class saboteur {
public:
  saboteur(toy_cluster& cluster, toy_job& job, arguments supervisor_options, unsigned seed)
      : cluster_(cluster), job_(job), supervisor_options_(std::move(supervisor_options)),
        random_(seed) {}

  static std::string barrier(size_t faults) {
    return "hold-at-" + std::to_string((faults + 1) * steps_per_fault - 1);
  }

  void strike(fault kind) {
    const auto now = training_status();
    const auto victim = now["workers"][random_() % now["world_size"].get<unsigned>()];
    job_.events.skip_to_end();
    if (kind < exception || kind == second_job)
      allow_more_steps();
    if (kind == death || kind == freeze) {
      send_signal(victim["pid"], kind == death ? SIGKILL : SIGSTOP);
      job_.events.next("lost", [&](const json& event) { return event["pid"] == victim["pid"]; });
    } else if (kind == scaling) {
      resize({"scale", job_.id, std::to_string(now["wanted_workers"] == 5 ? 3 : 5)});
    } else if (kind == draining) {
      resize(now["wanted_workers"] > 3 ? arguments{"drain", job_.id, victim["rank"].dump()}
                                       : arguments{"scale", job_.id, "4"});
    } else if (kind == restart || kind == restart_in_regroup) {
      restart_supervisor(kind == restart ? 0 : victim["pid"].get<int>());
    } else if (kind == exception) {
      break_generation("throw-");
    } else if (kind == dead_link) {
      span_both_nodes();
      break_generation("dead-link-");
    } else if (kind == slow_disk) {
      fire("slow-disk");
      job_.events.next("checkpoint");
      cluster_.lift("slow-disk");
    } else {
      BOOST_TEST(cluster_.submit({{"job.workers", "2"}, {"job.steps", "50"}}).end()["state"] ==
                 "completed");
    }
    steps_struck.insert(now["step"].get<int64_t>());
  }

  std::set<int64_t> steps_struck;

private:
  /// Waits until the job has a holder to spare, but not until it is whole.
  json training_status() const {
    json seen;
    wait_until(
        "two workers that train",
        [&] {
          seen = cluster_.status(job_.id);
          return seen["state"] == "training" && seen["world_size"] >= 2 &&
                 std::ranges::none_of(seen["workers"], [](const json& worker) {
                   return worker["state"] == "silent" || worker["state"] == "leaving";
                 });
        },
        [&] { return seen.dump(); });
    return seen;
  }

  void allow_more_steps() {
    cluster_.order(barrier(faults_ + 1));
    cluster_.lift(barrier(faults_++));
  }

  void fire(const std::string& order) {
    std::filesystem::remove(cluster_.folder / "faults" / (order + ".fired"));
    cluster_.order(order);
    allow_more_steps();
    cluster_.wait_until_fired(order);
  }

  /// Returns when the job is past that step, where a second exception would fail it.
  void break_generation(const std::string& order) {
    fire(order + std::to_string(random_() % 2));
    job_.events.next("ranked");
    job_.events.next("step");
  }

  void span_both_nodes() {
    resize({"scale", job_.id, "5"});
    wait_until("a link", [&] { return training_status()["backend"] == "tcp"; });
    job_.events.skip_to_end();
  }

  void resize(const arguments& command) {
    cluster_.must_run(command);
    wait_until("the new size", [&] {
      const auto now = training_status();
      return now["world_size"] == now["wanted_workers"];
    });
  }

  /// With a `pid`, it dies as the supervisor does, so that the restart falls into a regroup.
  void restart_supervisor(int pid) {
    if (pid != 0)
      send_signal(pid, SIGKILL);
    std::this_thread::sleep_for(std::chrono::microseconds(random_() % 30'000));
    cluster_.supervisor->signal(SIGKILL);
    cluster_.supervisor->wait();
    cluster_.supervisor = &cluster_.start_supervisor(supervisor_options_);
    job_.events.next("adopted");
    wait_until("the job to miss its dead worker", [&] {
      return std::ranges::count(pids_of(training_status()), pid) == 0 || pid == 0;
    });
  }

  toy_cluster& cluster_;
  toy_job& job_;
  arguments supervisor_options_;
  std::mt19937 random_;
  size_t faults_ = 0;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(chaos, toy_cluster)

// CHAOS_FAULTS and CHAOS_SEED make it longer or different.
BOOST_AUTO_TEST_CASE(random_faults_end_in_the_same_bytes_as_an_undisturbed_single_worker) {
  const auto seed = number_from("CHAOS_SEED", 1);
  std::vector<unsigned> faults(number_from("CHAOS_FAULTS", 2 * kinds_of_fault));
  std::iota(faults.begin(), faults.end(), 0);
  std::ranges::shuffle(faults, std::mt19937(seed));
  const auto steps = (faults.size() + 1) * steps_per_fault;
  const settings job_settings{{"job.model", "normed"}, // Dropout and batch norm.
                              {"job.exact", "true"},
                              {"job.max-tries", "1000"},
                              {"job.checkpoint-every", "100"},
                              {"job.steps", std::to_string(steps)}};
  auto options = quick_heartbeats();
  options.insert(options.end(), {"--state", "state"});
  use_faulty_disk();
  order("stubborn");
  start_nodes(2, options);

  auto calm = submit(job_settings, {"--workers", "1"});
  BOOST_TEST_REQUIRE(follow_to_end(calm, steps)["state"] == "completed");

  order("slow");
  order(saboteur::barrier(0));
  auto job = submit(job_settings, {"--workers", "4"});
  job.steps_on();
  saboteur enemy(*this, job, options, seed);
  for (const auto kind : faults)
    enemy.strike(static_cast<fault>(kind % kinds_of_fault));
  lift("slow");
  lift(saboteur::barrier(faults.size()));

  BOOST_TEST_REQUIRE(follow_to_end(job, steps)["state"] == "completed");
  BOOST_TEST(enemy.steps_struck.size() >= faults.size() / 3);
  BOOST_TEST(job.events.all("lost").size() >= faults.size() / kinds_of_fault * 3);
  BOOST_TEST(job.events.all("adopted").size() >= faults.size() / kinds_of_fault * 2);
  BOOST_TEST(job.gap_in_steps() == "");
  BOOST_TEST(!job.model_file().empty());
  BOOST_TEST((job.model_file() == calm.model_file()));
  BOOST_TEST_MESSAGE(faults.size()
                     << " faults, " << job.events.all("lost").size() << " workers lost, "
                     << job.events.all("ranked").size() << " generations");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
