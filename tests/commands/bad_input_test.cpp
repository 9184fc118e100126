#include "tests/commands/toy_job.hpp"

using namespace troupe::testing;

namespace {

struct refused_job : toy_job {
  void check_run_refused(const std::string& assignment, const std::string& cause) const {
    check_refused({"run", "job.ini", "--set", assignment}, cause);
    BOOST_TEST(live_descendants().empty());
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(bad_input, refused_job)

BOOST_AUTO_TEST_CASE(bad_usage_says_what_is_wrong) {
  check_refused({}, "a command is missing");
  check_refused({"stauts"}, "did you mean \"status\"?");
  check_refused({"\x1b[2J\n"}, "\\x1b[2J\\n");
  check_refused({"--supervisor", "127.0.0.1:1", "status"}, "the command comes first");
  check_refused({"run"}, "JOB.ini|SCRIPT.py is missing");
  check_refused({"run", "job.ini", "job.ini"}, "too many");
  check_refused({"run", "job.ini", "--wokers=2"}, "did you mean \"--workers\"?");
  check_refused({"run", "job.ini", "--out"}, "--out");
  check_refused({"run", "job.ini", "--out", "--detach"}, "--out needs a value");
  check_refused({"run", "job.ini", "--out", ""}, "--out is empty");
  check_refused({"scale"}, "N is missing");
  check_refused({"scale", "1", "-2"}, "\"-2\"");
  check_refused({"scale", "0"}, "N must be");
  check_refused({"drain", "x"}, "RANK must be");
  check_refused({"status", "--supervisor", "nowhere"},
                "--supervisor: \"nowhere\" is not HOST:PORT");
  check_refused({"status", "--config-file", "none.ini"}, "none.ini");
  check_refused({"agent", "--cpus", "-1"}, "--cpus must be");
  check_refused({"agent", "--gpus", "0,0"}, "GPU 0 twice");
  check_refused({"agent", "--resource", "disk"}, "NAME=N");
}

BOOST_AUTO_TEST_CASE(every_command_has_help_with_an_example) {
  const auto overview = must_run({"--help"});
  for (const std::string name :
       {"run", "status", "scale", "drain", "cancel", "wait", "console", "supervisor", "agent"}) {
    BOOST_TEST(holds(overview, "\n  " + name + " "));
    BOOST_TEST(holds(must_run({name, "--help"}), "Example: troupe " + name));
  }
}

BOOST_AUTO_TEST_CASE(bad_settings_are_refused_before_anything_is_started_or_written) {
  folder.write("typo.ini", job_file + "wokers = 3\n");
  check_refused({"run", "typo.ini"}, "typo.ini:13: unknown key \"wokers\"");
  check_refused({"run", "none.ini"}, "none.ini");
  check_refused({"run", "job.ini", "--workers", "-1"}, "--workers: job.workers must be");
  check_run_refused("job.batch=0", "job.batch must be");
  check_run_refused("job.steps=-5", "job.steps must be");
  check_run_refused("batch", "section.key=value");
  BOOST_TEST(!std::filesystem::exists(folder / "runs"));
  BOOST_TEST(!std::filesystem::exists(folder / "home"));
}

BOOST_AUTO_TEST_CASE(bad_data_is_named_and_leaves_nothing_running) {
  toy_images images(256);
  folder.write("cut", images.images_file().substr(0, 1000));
  images.labels[17] = 200;
  folder.write("wild-labels", images.labels_file());
  check_run_refused("data.train=absent", "/absent");
  check_run_refused("data.train=cut", "/cut");
  check_run_refused("data.train=job.ini", "/job.ini");
  check_run_refused("data.train=train-labels", "/train-labels");
  check_run_refused("data.train-labels=wild-labels", "200");
}

BOOST_AUTO_TEST_CASE(what_the_cluster_does_not_have_is_named_and_leaves_nothing_running) {
  check_run_refused("job.model=mpl", "\"mpl\"");
  check_run_refused("model.hiden=3", "hiden");
  check_run_refused("job.device=cuda", "GPU");
  check_run_refused("job.program=absent", "/absent");
}

BOOST_AUTO_TEST_CASE(a_loss_that_stays_infinite_fails_the_job) {
  check_refused({"run", "job.ini", "--set", "optimizer.name=sgd", "--set", "optimizer.lr=1e30",
                 "--set", "job.steps=1000", "--out", "out"},
                "finite", 1);
  BOOST_TEST(!std::filesystem::exists(folder / "out/model.safetensors"));
}

BOOST_AUTO_TEST_CASE(a_run_is_never_overwritten) {
  must_run({"run", "job.ini", "--out", "out"});
  const auto events = read_file(folder / "out/events.jsonl");
  const auto model = read_file(folder / "out/model.safetensors");
  check_refused({"run", "job.ini", "--out", "out", "--set", "job.seed=1"}, "already");
  check_refused({"run", "job.ini", "--out", "out/", "--detach"}, "already");
  check_refused({"run", "job.ini", "--out", "job.ini"}, "job.ini");
  BOOST_TEST(read_file(folder / "out/events.jsonl") == events);
  BOOST_CHECK(!model.empty() && read_file(folder / "out/model.safetensors") == model);
  BOOST_TEST(live_descendants().empty());
}

BOOST_AUTO_TEST_CASE(a_port_in_use_is_named) {
  start_supervisor();
  check_refused({"supervisor", "--listen", address}, address + ": the port is in use");
}

BOOST_AUTO_TEST_SUITE_END()
