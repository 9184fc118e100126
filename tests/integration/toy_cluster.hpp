#pragma once

#include "tests/model/tensor_values.hpp"
#include "tests/support/test_cluster.hpp"

namespace troupe::testing {

/// A job that a test has started.
struct toy_job {
  /// Waits until `workers` train together, and returns their `ranked` event.
  json trains_on(size_t workers);

  /// Waits for a `step` event past all that have been written, and returns its step.
  int64_t steps_on();

  /// Waits for the end, and returns its event.
  json end() { return events.next("finished"); }

  /// The first break in the `step` events, which count from 1 with `job.log-every = 1`; or nothing.
  std::string gap_in_steps();

  std::string model_file() const { return read_file(out / "model.safetensors"); }

  std::string id;
  std::filesystem::path file;
  std::filesystem::path out;
  event_follower events;
};

/// A cluster whose jobs train the toy models of test_worker.cpp on a small data set.
class toy_cluster : public test_cluster {
public:
  using settings = std::map<std::string, std::string>;

  /// It does not divide by the batch, so each epoch ends in a short one.
  static constexpr uint32_t samples = 203;

  toy_cluster();

  /// Starts a supervisor and agents called a, b and so on.
  void start_nodes(int count, const arguments& supervisor_options = {});

  /// The options for a supervisor that finds silence after two seconds.
  arguments quick_heartbeats() const;

  /// Writes a job file. By default the job runs for ever, and logs each step.
  std::filesystem::path write_job(const settings& changes);

  /// Starts a job, and does not wait for it. It writes to a new folder unless `more` has `--out`.
  toy_job submit(const settings& changes, const arguments& more = {});

  /// Lets the commands that start from now on obey the orders of faulty_disk.cpp.
  void use_faulty_disk();

  /// Has the test worker, or the disk, misbehave.
  void order(const std::string& fault) const { folder.write("faults/" + fault, ""); }
  void lift(const std::string& fault) const { std::filesystem::remove(folder / "faults" / fault); }
  void wait_until_fired(const std::string& fault) const;

  /// Waits until the reason in the job's status holds `text`, and returns that status.
  json status_saying(const toy_job& job, const std::string& text) const;

  /// The "weights" and "losses" of the same job in a plain libtorch loop.
  json plain_result(const toy_job& job);

  child_process* supervisor = nullptr;
  std::vector<child_process*> agents;

private:
  int jobs_ = 0;
};

bool contains(const json& text, const std::string& part);

/// The same pids in rising order.
std::vector<int> sorted(std::vector<int> pids);

} // namespace troupe::testing
