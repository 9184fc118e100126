// Checkpoints in `job.checkpoints`.
#include "tests/integration/exact_cluster.hpp"
#include "tests/support/s3_server.hpp"

#include <csignal>
#include <set>

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

struct shared_folder_cluster : exact_cluster {
  shared_folder_cluster() { usual = {{"job.checkpoints", store}}; }

  std::set<fs::path> files_in_store() const {
    std::set<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(store))
      if (entry.is_regular_file())
        files.insert(entry.path());
    return files;
  }

  fs::path last_piece_of(const std::string& checkpoint) const {
    return *std::prev(files_in_store().find(store / checkpoint / "manifest.json"));
  }

  const fs::path store = folder / "shared störe";
};

struct s3_cluster : exact_cluster {
  s3_cluster() {
    usual = {{"job.checkpoints", s3_server::place("runs/one")}};
    env.insert(server.environment().begin(), server.environment().end());
  }

  s3_server server;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(checkpoints_in_a_folder, shared_folder_cluster)

BOOST_AUTO_TEST_CASE(a_damaged_piece_falls_back_and_old_and_broken_checkpoints_are_cleared_away) {
  start_nodes(1);
  usual["job.shard-optimizer"] = "true";
  const auto first = interrupted_run();
  BOOST_TEST(!fs::exists(first.out / "checkpoints"));
  const auto refused = run({"run", first.file, "--out", "other"});
  BOOST_TEST(refused.status == 2);
  BOOST_TEST(contains(refused.err, "--resume"), refused.err);

  flip_last_bit(last_piece_of("checkpoint-000000040"));
  folder.write("shared störe/checkpoint-000000050/attempt-00/000", "half");
  const auto foreign = folder.write("shared störe/checkpoint-000000020/notes.txt", "mine");
  auto job = resume(first, {{"job.keep-checkpoints", "1"}});
  BOOST_TEST(contains(job.events.next("notice")["message"], "checkpoint-000000040"));
  BOOST_TEST(job.trains_on(3)["step"] == 20);
  check_ends_undisturbed(job);
  auto files = files_in_store();
  std::erase_if(files, [](const fs::path& file) { return contains(file, "checkpoint-000000060"); });
  BOOST_TEST((files == std::set{foreign, store / "troupe-owner"}));

  flip_last_bit(last_piece_of("checkpoint-000000060"));
  const auto unsound = run({"wait", resume(first).id});
  BOOST_TEST(unsound.status == 2);
  BOOST_TEST(contains(unsound.err, "no older one is sound"), unsound.err);
}

BOOST_AUTO_TEST_CASE(a_folder_that_is_not_shared_fails_at_the_start) {
  // Each process has a working directory of its own, so each finds another folder there.
  supervisor = &start_supervisor();
  fs::create_directory(folder / "elsewhere");
  auto options = options_for({"agent", "--name", "a"});
  options.cwd = folder / "elsewhere";
  start_with(options);
  const auto result =
      run({"wait", submit({{"job.workers", "1"}, {"job.checkpoints", "/proc/self/cwd/store"}}).id});
  BOOST_TEST(result.status == 2);
  BOOST_TEST(contains(result.err, "a folder that all nodes share"), result.err);
}

BOOST_AUTO_TEST_CASE(a_resume_that_leaves_out_or_mistypes_the_store_is_refused) {
  start_nodes(1);
  const auto first = interrupted_run();
  const auto events = read_file(first.out / "events.jsonl");
  for (const auto& place : {std::string(), store.string() + "-typo"}) {
    const auto refused = run(
        {"run", first.file, "--resume", "--out", first.out, "--set", "job.checkpoints=" + place});
    BOOST_TEST(refused.status == 2);
    BOOST_TEST(contains(refused.err, "set job.checkpoints to " + store.string() + ";"),
               refused.err);
    BOOST_TEST((read_file(first.out / "events.jsonl") == events));
  }
  const auto moved = folder / "moved";
  fs::rename(store, moved);
  BOOST_TEST(resume(first, {{"job.checkpoints", moved}}).trains_on(3)["step"] >= 40);
}

BOOST_AUTO_TEST_CASE(only_a_job_that_gets_to_train_takes_the_store_over) {
  start_nodes(1);
  auto job = submit({{"job.workers", "1"}, {"job.checkpoints", store}});
  job.steps_on();
  must_run({"checkpoint", job.id});
  const auto other = [&](settings changes, const char* out) {
    changes.insert({{"job.workers", "1"}, {"job.checkpoints", store}});
    return submit(changes, {"--resume", "--out", folder / out});
  };
  const auto refused = run({"wait", other({{"job.seed", "77"}}, "refused").id});
  BOOST_TEST(contains(refused.err, "job.seed"), refused.err);
  job.steps_on();
  BOOST_TEST(contains(must_run({"checkpoint", job.id}), store));

  auto heir = other({}, "heir");
  heir.steps_on();
  BOOST_TEST(contains(must_run({"checkpoint", heir.id}), store));
  BOOST_TEST(contains(must_run({"checkpoint", job.id}), job.out / "checkpoints"));
}

BOOST_AUTO_TEST_CASE(a_job_that_another_has_taken_the_store_from_saves_to_its_out) {
  start_nodes(1);
  auto job = submit({{"job.workers", "1"}, {"job.checkpoints", store}});
  job.steps_on();
  const auto saved = must_run({"checkpoint", job.id});
  BOOST_TEST(contains(saved, store));
  const auto before = files_in_store();
  folder.write("shared störe/troupe-owner", "job 1 of another cluster");
  BOOST_TEST(contains(must_run({"checkpoint", job.id}), job.out / "checkpoints"));
  BOOST_TEST(contains(job.events.next("notice")["message"], "another job has taken over"));
  BOOST_TEST((files_in_store() == before));
  must_run({"cancel", job.id});
  const auto last = job.events.all("checkpoint").back()["step"];
  auto again =
      submit({{"job.workers", "1"}, {"job.checkpoints", store}}, {"--resume", "--out", job.out});
  BOOST_TEST(again.trains_on(1)["step"] == last);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(checkpoints_in_s3, s3_cluster)

BOOST_AUTO_TEST_CASE(
    a_server_that_dies_in_an_upload_and_a_cluster_that_loses_every_disk_cost_nothing) {
  start_nodes(2);
  usual["job.shard-optimizer"] = "true";
  order("hold-at-10");
  order("hold-at-20");
  auto first = submit_exact({{"job.workers", "4"}, {"job.checkpoint-every", "20"}});
  const auto pids = pids_of(first.trains_on(4));
  server.freeze();
  lift("hold-at-10");
  wait_until("an upload", [&] { return server.has_unread_request(); });
  server.kill();
  server.restart();
  BOOST_TEST(first.events.next("checkpoint")["path"] ==
             "s3://bucket/runs/one/checkpoint-000000020");
  auto told = status(first.id).dump() + supervisor->transcript();

  for (auto* process : {supervisor, agents[0], agents[1]}) {
    process->signal(SIGKILL);
    process->wait();
  }
  std::ranges::for_each(pids, wait_for_death);
  for (const auto& entry : fs::recursive_directory_iterator(first.out))
    told += entry.is_regular_file() ? read_file(entry.path()) : "";
  BOOST_TEST(!contains(told, server.secret()));
  fs::remove_all(first.out);
  lift("hold-at-20");
  start_nodes(1);
  auto job = resume(first, {{"job.shard-optimizer", "false"}});
  BOOST_TEST(job.trains_on(3)["step"] == 20);
  BOOST_TEST(fs::exists(job.out / "troupe-model.json"));
  check_ends_undisturbed(job);
}

BOOST_AUTO_TEST_CASE(a_wrong_bucket_key_or_server_fails_at_the_start) {
  const auto refusal = [&](const std::string& place) {
    const auto result = run({"run", write_job({{"job.checkpoints", place}}), "--out", "out"});
    BOOST_TEST(result.status == 2);
    BOOST_TEST(!contains(result.out + result.err, "hunter2"));
    BOOST_TEST(!fs::exists(folder / "out"));
    return result.err;
  };
  BOOST_TEST(contains(refusal("s3://nowhere/x"), "nowhere"));
  BOOST_TEST(contains(refusal("s3://me:hunter2@bucket/x"), "AWS_*"));
  env["AWS_SECRET_ACCESS_KEY"] = "hunter2";
  BOOST_TEST(contains(refusal(s3_server::place("x")), "credentials"));
  const reserved_port closed;
  env["AWS_ENDPOINT_URL"] = "http://" + closed.address();
  BOOST_TEST(contains(refusal(s3_server::place("x")), closed.address()));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
