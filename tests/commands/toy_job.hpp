#pragma once

#include "tests/commands/checks.hpp"
#include "tests/model/idx_files.hpp"
#include "tests/support/test_cluster.hpp"

namespace troupe::testing {

/// A folder with small data, a `job.ini` of 20 steps on 2 workers, and an `endless.ini`.
struct toy_job : test_cluster {
  toy_job() {
    env["CUDA_VISIBLE_DEVICES"] = "";
    env["TERM"] = "xterm";
    write_data(folder, toy_images(256), toy_images(64, 2));
    folder.write("job.ini", job_file + "steps = 20\n");
    folder.write("endless.ini", job_file + "steps = 1000000000\nlog-every = 1000\n");
  }

  child_process& start_on_terminal(const arguments& words, int columns = 100) {
    auto options = options_for(words);
    options.terminal_columns = columns;
    return start_with(options);
  }

  /// Checks that a command ends with `status` and one line of error, which holds `cause`.
  void check_refused(const arguments& words, const std::string& cause, int status = 2) const {
    const auto result = run(words);
    BOOST_TEST(result.status == status, "status " << result.status << " for: " << cause);
    BOOST_TEST(lines_of(result.err).size() == 1U, "not one line: " << result.err);
    BOOST_TEST(holds(result.err, cause));
  }

  /// Waits until the job in `out` trains, and returns its workers' pids in the order of their
  /// ranks.
  std::vector<int> pids_once_training(const std::string& out = "out") const {
    event_follower events(folder / out);
    events.next("step");
    return pids_of(events.all("ranked").back());
  }

  json ending_of(const std::string& out = "out") const {
    return event_follower(folder / out).next("finished");
  }

  static inline const std::string job_file =
      "[data]\ntrain = train-images\ntrain-labels = train-labels\n"
      "test = test-images\ntest-labels = test-labels\n"
      "[model]\nhidden = 8\n"
      "[job]\nmodel = mlp\nworkers = 2\nthreads = 1\nbatch = 16\n";
};

} // namespace troupe::testing
