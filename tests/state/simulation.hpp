#pragma once

#include "actors/state/membership.hpp"
#include "actors/state/pool.hpp"
#include "tests/state/sim_worker.hpp"

#include <stdexcept>

namespace troupe::testing {

/// An invariant was broken, or the job did not end.
class violation : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// How often each kind of fault, and each way out of one, has really happened.
using sim_tally = std::map<std::string, int64_t>;

/// One job on a make-believe cluster, with the real `membership`, `pool` and `participant`.
/// Everything follows from the seed.
class simulation {
public:
  simulation(uint32_t seed, planted_bug bug, sim_tally& tally, bool trace = false);

  /// Runs with faults, then without until the job ends. Throws `violation`.
  void run();

private:
  /// A worker's process, and its connection to the supervisor.
  struct process {
    explicit process(worker_id id) : worker(id) {}

    sim_worker worker;
    std::string node;
    std::deque<std::variant<order, form_order>> inbox;
    bool alive = true;
    bool hung = false;
    bool doomed = false;
    bool connected = false;
    bool expected = false;
    bool silent = false;
    bool told_of_state = false; ///< The job has heard that it holds a step.
    bool released = false;
    int64_t frozen_until = 0;
    int64_t heard_at = 0;
  };

  // simulation_faults.cpp
  void inject_fault();
  process* victim();
  worker_id id_of(const process& one) const;
  void spoil_gpu(process& of);
  void crash_supervisor();
  void restart_supervisor();
  static void disconnect(process& from);

  // simulation.cpp
  void tick();
  void run_process(worker_id id, process& each);
  void exchange(worker_id id, process& each);
  void take(worker_id from, const sim_message& message);
  void store_parts();
  void settle();
  void staff();
  void carry_out(const effect::send& what);
  void carry_out(const effect::form& what);
  void carry_out(const effect::want& what) { wanted_ = what.total; }
  void carry_out(const effect::give_back& what);
  void carry_out(const effect::kill& what);
  void carry_out(const effect::lost& what);
  void carry_out(const effect::resumed&);
  void carry_out(const effect::paused&) { note("pause"); }
  void carry_out(const effect::fell_back&) { note("fall back"); }
  void carry_out(const effect::unsaved&) { note("unsaved"); }
  void carry_out(const effect::save_stalled&) { note("save stalled"); }
  void carry_out(const effect::ended&) { ended_ = true; }

  void check_release(const process& leaver);
  bool reachable(const process& each) const;
  void require(bool holds, const std::string& statement) const;
  void note(const std::string& what, const std::string& detail = "");

  uint32_t seed_;
  sim_tally& tally_;
  bool trace_;
  sim_world world_;
  membership_rules rules_;
  int64_t now_ = 0;

  std::map<worker_id, process> processes_;
  std::map<std::string, int64_t> cut_until_;
  pool pool_;
  std::optional<membership> job_; ///< None while the supervisor is down.
  part_collector parts_;
  std::vector<int64_t> attempts_; ///< Those that are being stored.
  membership_record stored_;
  int64_t stored_revision_ = -1;
  int64_t restart_at_ = 0;
  int64_t supervisor_frozen_until_ = 0;
  int64_t wanted_ = 0;
  int64_t granted_ = 0;

  std::set<worker_id> evicted_;
  int64_t last_generation_ = 0;
  int64_t released_step_ = no_step; ///< The most that a released part has held since training.
  int64_t last_loss_in_ = -1;       ///< A generation.
  int64_t last_trained_in_ = 0;
  int64_t formed_at_step_ = 0;
  int spare_holders_ = 0; ///< How many more may go, and leave every slice held.
  size_t last_size_ = 0;
  bool cancelled_ = false;
  int broken_links_ = 0;
  bool last_lost_threw_ = false;
  bool ended_ = false;
};

} // namespace troupe::testing
