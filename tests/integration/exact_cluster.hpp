#pragma once

#include "tests/integration/toy_cluster.hpp"

#include <boost/test/unit_test.hpp>

namespace troupe::testing {

/// A cluster whose jobs take 60 steps in exact mode, and so must all end in the same bits.
struct exact_cluster : toy_cluster {
  toy_job submit_exact(settings changes, const arguments& more = {}) {
    changes.insert(usual.begin(), usual.end());
    changes.insert({{"job.steps", "60"}, {"job.exact", "true"}});
    return submit(changes, more);
  }

  /// Is cancelled at step 40, with checkpoints of steps 20 and 40.
  toy_job interrupted_run(settings changes = {}) {
    changes.insert({{"job.workers", "2"}, {"job.checkpoint-every", "20"}});
    order("hold-at-20");
    order("hold-at-40");
    auto job = submit_exact(changes);
    job.events.next("checkpoint");
    lift("hold-at-20");
    job.events.next("checkpoint", [](const json& event) { return event["step"] == 40; });
    must_run({"cancel", job.id});
    lift("hold-at-40");
    return job;
  }

  toy_job resume(const toy_job& job, const settings& changes = {}) {
    return submit_exact(changes, {"--workers", "3", "--resume", "--out", job.out});
  }

  std::string undisturbed_model() {
    auto job = submit_exact(
        {{"job.workers", "1"}, {"job.checkpoints", ""}, {"job.shard-optimizer", "false"}});
    BOOST_TEST_REQUIRE(job.end()["state"] == "completed");
    return job.model_file();
  }

  void check_ends_undisturbed(toy_job& job) {
    BOOST_TEST_REQUIRE(job.end()["state"] == "completed");
    BOOST_TEST((job.model_file() == undisturbed_model()));
  }

  static void flip_last_bit(const std::filesystem::path& file) {
    auto bytes = read_file(file);
    bytes.back() ^= 1;
    std::ofstream(file, std::ios::binary) << bytes;
  }

  settings usual; ///< For all its jobs.
};

} // namespace troupe::testing
