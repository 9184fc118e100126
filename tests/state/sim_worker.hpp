#pragma once

#include "actors/state/part_collector.hpp"
#include "actors/state/participant.hpp"
#include "model/exchange/dealing.hpp"

#include <deque>
#include <map>
#include <random>
#include <variant>

namespace troupe::testing {

/// A mistake that the simulation must catch.
enum class planted_bug {
  none,
  abort_before_fence,
  eviction_not_stored,
  commit_despite_fence,
  drop_before_vote
};

/// What the collectives of one generation have come to. Round 0 is the sync, and with a
/// sharded optimizer round 1 is the vote on its slices.
struct sim_generation {
  std::vector<int64_t> entered; ///< For each rank, the rounds that it has entered.
  bool poisoned = false;        ///< A member has aborted, so the others can get junk, as on NCCL.
  bool source_is_junk = false;
  std::map<std::pair<int, int>, bool> data_rank_holds; ///< By part and replica.
  std::map<int, hand> hands;                           ///< By rank.
  std::optional<dealing> dealt;
  int64_t save_in_round = -1;
};

/// The news that a worker sends beside its reports.
struct sim_progress {
  int64_t generation = 0;
  int64_t step = 0;
};
struct sim_checkpoint {
  int64_t step = 0;
  bool junk = false;
};
struct sim_model {
  bool junk = false;
};
using sim_message =
    std::variant<member_report, sim_progress, sim_checkpoint, sim_model, part_offer>;

/// What all simulated workers can reach.
struct sim_world {
  bool chance(double probability) { return static_cast<double>(random()) < probability * 0x1p32; }
  int pick(int count) { return static_cast<int>(random() % static_cast<unsigned>(count)); }

  std::mt19937 random;
  planted_bug bug = planted_bug::none;
  int64_t total_steps = 0;
  bool split = false; ///< Whether the model is in parts.
  bool sharded = false;
  int64_t checkpoint_step = no_step;
  int64_t steps_caught_up = 0; ///< Those that a part applied only in the next generation.
  std::map<int64_t, sim_generation> generations;
};

/// The real `participant`, over a make-believe compute thread.
class sim_worker {
public:
  explicit sim_worker(worker_id id) : state_(id) {}

  void receive(const std::variant<order, form_order>& message, sim_world& world);

  /// Lets the compute thread do one thing.
  void compute(sim_world& world);

  /// Makes its communicator fail, and returns whether it had one.
  bool break_link();
  /// The same for an exception in its step.
  bool throw_exception();

  void part_done(int64_t parcel) { offers_.erase(parcel); }

  stage at() const { return state_.report().at; }

  int64_t step = no_step;
  bool junk = false; ///< It has committed the result of an aborted collective.
  std::deque<sim_message> outbox;

private:
  void obey(const order& given, sim_world& world);
  void collective(sim_world& world);
  void commit(sim_generation& shared, sim_world& world);
  bool part_can_sync(const sim_generation& shared) const;
  void take_slices(sim_generation& shared, const sim_world& world);
  void offer_part(const save_id& id, const state_share& share);
  void offer_with_peers(const sim_generation& shared);
  void note_held(const sim_world& world);
  void report() { outbox.emplace_back(state_.report()); }

  participant state_;
  form_order plan_;
  int64_t round_ = 0;
  int64_t prepared_step_ = no_step; ///< It could apply this one without its peers.
  int part_ = no_part;              ///< That which its tensors are.
  slice_list slices_;
  state_share to_load_;
  std::optional<order> share_wanted_;
  std::map<int64_t, part_offer> offers_;
  int64_t parcels_ = 0;
  bool in_generation_ = false;
  bool stopped_ = false; ///< It will do no more in this generation.
  bool fenced_ = false;
  bool save_wanted_ = false;
};

} // namespace troupe::testing
