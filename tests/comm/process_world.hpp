#pragma once

#include "tests/comm/folder_rendezvous.hpp"
#include "tests/support/child_process.hpp"

#include <set>

namespace troupe::testing {

/// What a process holds.
struct census {
  long threads = 0;
  long descriptors = 0;
  long shared_mappings = 0;
  long resident_kb = 0;
};

/// Waits for a line that has `start`, and returns the rest of it.
std::string await_line(child_process& process, const std::string& start);

/// Processes of comm_rank that stay from one generation to the next, as workers do.
class rank_pool {
public:
  explicit rank_pool(std::string back_end) : back_end_(std::move(back_end)) {}

  /// Why the back end cannot run on this machine; empty if it can.
  std::string why_unusable();

  /// The process for `rank`, started if there is none.
  child_process& at(int rank);

  void kill(int rank);

  /// Returns when the process is really stopped.
  void freeze(int rank);

  census census_of(int rank);

  /// Where they look for the cluster key.
  std::filesystem::path home() const { return scratch_.path() / "home"; }

private:
  std::string back_end_;
  temp_dir scratch_;
  std::map<int, std::unique_ptr<child_process>> processes_;
};

/// The back end that the suite was asked to test.
std::string back_end();

/// One generation on a pool, with the test in the supervisor's place.
class generation {
public:
  /// Starts all ranks but the `absent` ones.
  generation(rank_pool& pool, int size, std::string scenario, const std::set<int>& absent = {});
  generation(const generation&) = delete;

  /// Kills the members that were not ended, so that one failed test does not spoil the next.
  ~generation();

  void begin(int rank);
  folder_rendezvous& keys() { return keys_; }

  /// Waits for the report that starts with `word`, and returns the rest of it.
  std::string await(int rank, const std::string& word);
  void await_all(const std::string& word);
  bool has_reported(int rank, const std::string& word);

  /// "ok", "interrupted", "error, suspect RANK: WHY" or "wrong: WHY".
  std::string outcome(int rank) { return await(rank, "outcome"); }

  void fence(int rank);

  /// Leaves a dead or frozen member out of what follows.
  void evict(int rank) { members_.erase(rank); }

  /// Fences all members, aborts them and waits until they have closed.
  void end();

private:
  std::string heading(const std::string& word) const;

  rank_pool& pool_;
  int number_;
  int size_;
  std::string scenario_;
  temp_dir folder_;
  folder_rendezvous keys_{folder_.path()};
  std::set<int> members_;
};

} // namespace troupe::testing
