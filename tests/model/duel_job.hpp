#pragma once

#include "tests/model/crew.hpp"
#include "tests/model/toy_loops.hpp"

#include <future>

namespace troupe::testing {

/// 20 steps of 11, in epochs that end with a batch of 1.
struct duel_job : toy_job {
  duel_job() {
    register_toy_loops();
    with_files = false;
    set({"job.model=duel", "job.steps=20", "job.batch=11"});
  }
  ~duel_job() { duel_probe() = {}; }

  duel_job& with(const std::string& assignment) {
    set(assignment);
    return *this;
  }

  /// The loop's function waits in `run`, on a thread of its own, until the result is dropped.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): `crew` takes either kind of job.
  std::shared_ptr<learner> make_trainer(int /*full_size*/ = 1, int device = -1) const {
    const auto lent = std::make_shared<std::promise<learner*>>();
    const auto returned = std::make_shared<std::promise<void>>();
    const auto host = std::make_shared<std::jthread>([lent, returned, device, settings = job()] {
      try {
        with_learner({.job = settings, .device = device, .bucket_bytes = 128}, [&](learner& built) {
          lent->set_value(&built);
          returned->get_future().wait();
        });
      } catch (...) {
        lent->set_exception(std::current_exception());
      }
    });
    return {lent->get_future().get(), [returned, host](learner*) {
              returned->set_value();
              host->join();
            }};
  }

  static void check_matches(const learner& member, const std::string& optimizer = "adam") {
    BOOST_TEST(largest_difference(read_safetensors(member.export_model()),
                                  plain_duel(optimizer, 20, 11)) < 1e-12,
               optimizer);
  }
};

using loop_crew = crew_of<learner>;

/// Trains to the end. Unlike `crew::train` it does not compare states: an archive holds addresses.
inline void finish_loop(learner& member, communicator& comm) {
  while (member.has_next_step(comm, {}))
    member.step(comm, {});
}

} // namespace troupe::testing
