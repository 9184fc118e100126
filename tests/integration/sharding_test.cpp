// Jobs whose holders share the saving, or the optimizer.
#include "tests/integration/exact_cluster.hpp"

#include <csignal>

namespace troupe::testing {
namespace {

struct sharded_cluster : exact_cluster {
  sharded_cluster() { usual = {{"job.shard-optimizer", "true"}}; }

  /// Lets a job that is held go on to `step`, and holds it there.
  void hold_at(int step) {
    const auto before = std::exchange(hold_, "hold-at-" + std::to_string(step));
    order(hold_);
    if (!before.empty()) {
      lift(before);
      wait_until_fired(hold_);
    }
  }

  void let_go() const { lift(hold_); }

private:
  std::string hold_;
};

/// Its weights are just large enough for the holders to share the saving.
struct large_cluster : toy_cluster {
  toy_job submit_large(settings changes, const arguments& more = {}) {
    changes.insert({{"job.model", "mlp"},
                    {"model.hidden", "220000"},
                    {"job.batch", "3"},
                    {"job.workers", "3"},
                    {"data.test", ""},
                    {"data.test-labels", ""}});
    return submit(changes, more);
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(sharded_optimizer, sharded_cluster)

BOOST_AUTO_TEST_CASE(a_lost_node_and_then_a_shrink_to_one_worker_cost_no_step) {
  start_nodes(2);
  hold_at(10);
  auto job = submit_exact({{"job.workers", "4"}});
  job.trains_on(4);
  wait_until_fired("hold-at-10");
  send_signal(agents[1]->pid(), SIGKILL);
  wait_until("two losses", [&] { return job.events.all("lost").size() == 2; });
  job.trains_on(4);
  hold_at(30);
  must_run({"scale", job.id, "1"});
  job.trains_on(1);
  let_go();
  check_ends_undisturbed(job);
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(the_loss_of_both_holders_of_a_slice_goes_back_to_the_checkpoint) {
  start_nodes(1);
  hold_at(30);
  auto job = submit_exact({{"job.workers", "4"}, {"job.checkpoint-every", "20"}});
  const auto pids = pids_of(job.trains_on(4));
  job.events.next("checkpoint");
  wait_until("step 30", [&] { return job.events.all("step").size() == 30; });
  for (const int signal : {SIGSTOP, SIGKILL})
    for (const int rank : {0, 2})
      send_signal(pids[rank], signal);
  BOOST_TEST(contains(job.events.next("notice")["message"], "the checkpoint of step 20"));
  let_go();
  check_ends_undisturbed(job);
}

BOOST_AUTO_TEST_CASE(a_cancel_saves_all_slices_and_the_checkpoint_does_not_need_the_setting) {
  start_nodes(1);
  hold_at(25);
  auto first = submit_exact({{"job.workers", "3"}});
  wait_until("step 25", [&] { return first.events.all("step").size() == 25; });
  must_run({"cancel", first.id});
  let_go();
  auto job = resume(first, {{"job.shard-optimizer", "false"}});
  BOOST_TEST(job.trains_on(3)["step"] == 25);
  check_ends_undisturbed(job);
}

BOOST_AUTO_TEST_CASE(a_loop_and_a_split_model_refuse_it) {
  const auto refusal = [&](settings changes) {
    changes.insert({{"job.shard-optimizer", "true"}, {"job.workers", "2"}});
    const auto result = run({"run", write_job(changes)});
    BOOST_TEST(result.status == 2);
    return result.err;
  };
  BOOST_TEST(contains(refusal({{"job.model", "valley"}}), "job.shard-optimizer"));
  BOOST_TEST(contains(refusal({{"job.tensor-parallel", "2"}}), "job.shard-optimizer"));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(shared_saving, large_cluster)

BOOST_AUTO_TEST_CASE(parts_make_checkpoints_on_request_through_a_death_and_at_a_cancel) {
  use_faulty_disk();
  start_nodes(1);
  auto job = submit_large({});
  const auto pids = pids_of(job.trains_on(3));
  order("slow-disk");
  auto& asking = start({"checkpoint", job.id});
  wait_until_fired("slow-disk");
  send_signal(pids[2], SIGKILL);
  job.events.next("lost");
  lift("slow-disk");
  BOOST_TEST(asking.wait() == 0);
  job.steps_on();
  must_run({"cancel", job.id});
  const int64_t last = job.events.all("checkpoint").back()["step"];
  BOOST_TEST(last == job.end()["step"]);

  auto again =
      submit_large({{"job.steps", std::to_string(last + 1)}}, {"--resume", "--out", job.out});
  BOOST_TEST(again.trains_on(3)["step"] == last);
  BOOST_TEST(again.end()["state"] == "completed");
  BOOST_TEST(again.events.all("checkpoint").back()["step"] == last + 1);
  BOOST_TEST(again.events.all("notice").empty());
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
