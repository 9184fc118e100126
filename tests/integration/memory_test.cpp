// Nodes that are short of memory.
#include "tests/integration/toy_cluster.hpp"

#include <boost/test/unit_test.hpp>
#include <fmt/format.h>

#include <csignal>

namespace troupe::testing {
namespace {

struct tight_cluster : toy_cluster {
  tight_cluster() {
    use_faulty_disk();
    count_memory_kills(0);
  }

  void leave_free(int64_t kilobytes) const {
    set_table("meminfo", fmt::format("MemAvailable: {} kB\n", kilobytes));
  }
  void count_memory_kills(int kills) const {
    set_table("vmstat", fmt::format("oom_kill {}\n", kills));
  }
  void set_table(const std::string& name, const std::string& text) const {
    std::filesystem::rename(folder.write("table", text), folder / "faults" / name);
  }

  static int score_for_the_kernel(int pid) {
    return std::stoi(read_file(fmt::format("/proc/{}/oom_score_adj", pid)));
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(memory, tight_cluster)

BOOST_AUTO_TEST_CASE(a_checkpoint_that_does_not_fit_in_memory_goes_through_a_file) {
  env["TMPDIR"] = folder / "scratch";
  start_nodes(1);
  auto job = submit({{"job.workers", "1"},
                     {"job.model", "mlp"},
                     {"model.hidden", "65536"},
                     {"job.checkpoint-interval", "1h"}});
  job.steps_on();
  leave_free(10'000);
  run({"checkpoint", job.id});
  BOOST_TEST(contains(job.events.next("notice")["message"], "(TMPDIR) cannot hold a copy"));
  std::filesystem::create_directory(folder / "scratch");
  must_run({"checkpoint", job.id});
  BOOST_TEST(job.events.next("checkpoint")["step"] > 0);
  BOOST_TEST(job.events.all("lost").empty());
}

BOOST_AUTO_TEST_CASE(no_replacement_starts_beside_the_last_holder_unless_it_fits) {
  leave_free(1000);
  start_nodes(2);
  order("slow");
  auto job = submit({{"job.workers", "2"}});
  job.trains_on(2);
  wait_until("the workers' memory to be measured in training", [&] {
    auto vitals = status(job.id)["workers"][0]["vitals"];
    return vitals["step"] > 0 && vitals["activity"] != "resting";
  });
  agents[1]->signal(SIGKILL);
  job.trains_on(1);
  BOOST_TEST(status_saying(job, "memory")["workers"].size() == 1U);
  leave_free(10'000'000);
  job.trains_on(2);
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(the_kernel_prefers_a_newcomer_to_a_holder) {
  start_nodes(1);
  auto job = submit({{"job.workers", "1"}, {"job.model", "slow-starter"}});
  const auto holder = pids_of(job.trains_on(1))[0];
  order("hold-prepare");
  must_run({"scale", job.id, "2"});
  const auto proof = folder / "faults/hold-prepare.fired";
  wait_until("the newcomer", [&] { return exists(proof) && !read_file(proof).empty(); });
  BOOST_TEST(score_for_the_kernel(std::stoi(read_file(proof))) > score_for_the_kernel(holder));
}

BOOST_AUTO_TEST_CASE(a_kill_by_the_kernel_names_memory_and_no_other_does) {
  start_nodes(1);
  order("slow");
  auto job = submit({{"job.workers", "2"}});
  send_signal(pids_of(job.trains_on(2))[1], SIGKILL);
  BOOST_TEST(contains(job.events.next("lost")["cause"], "signal 9"));
  const auto pids = pids_of(job.trains_on(2));
  count_memory_kills(1);
  send_signal(pids[1], SIGKILL);
  BOOST_TEST(contains(job.events.next("lost")["cause"], "for lack of memory"));
}

BOOST_AUTO_TEST_CASE(a_model_that_cannot_be_allocated_fails_its_job_and_names_memory) {
  start_nodes(1);
  auto job = submit({{"job.workers", "1"}, {"job.model", "huge"}});
  const auto end = job.end();
  BOOST_TEST(end["state"] == "failed");
  BOOST_TEST(contains(end["reason"], "memory"), end);
}

BOOST_AUTO_TEST_CASE(a_batch_that_does_not_fit_is_refused_with_its_setting) {
  start_nodes(1);
  leave_free(1);
  auto job = submit({{"job.workers", "1"}, {"job.batch", "200"}});
  status_saying(job, "do not fit in this node's memory; lower job.batch");
  wait_until("the job to fail", [&] { return status(job.id)["state"] == "failed"; });
}

BOOST_AUTO_TEST_CASE(a_table_that_does_not_fit_is_refused_and_the_other_job_trains_on) {
  start_nodes(1);
  order("slow");
  auto other = submit({{"job.workers", "1"}});
  other.trains_on(1);
  std::string rows = "x,label\n";
  for (int row = 0; row < 1'100'000; ++row)
    rows += "1,0\n";
  folder.write("rows.csv", rows);
  const auto file =
      folder.write("table.ini", fmt::format("[job]\nprogram = {}\nmodel = mlp\nworkers = 1\n"
                                            "[data]\ntrain = rows.csv\n",
                                            TROUPE_TEST_WORKER));
  leave_free(20'000);
  const auto refused = run({"run", file, "--out", folder / "table-out"});
  BOOST_TEST(contains(refused.err, "lacks the memory for the labels"), refused.err);
  other.steps_on();
  BOOST_TEST(other.events.all("lost").empty());
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
