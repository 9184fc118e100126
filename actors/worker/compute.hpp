#pragma once

#include "actors/worker/generation.hpp"
#include "actors/worker/step_journal.hpp"
#include "model/exchange/balance.hpp"
#include "net/comm/gpu_fault.hpp"

#include <variant>

namespace troupe {

using job_message = std::variant<briefing, scalars_logged, speed_news, python_traceback>;

inline speed_news message_of(const balance_news& news, const form_order& order) {
  return {order.place.worker,
          order.generation,
          news.what == balance_news::kind::even,
          news.what == balance_news::kind::burden,
          real::of(news.slowdown),
          real::of(news.share)};
}

/// What the compute thread tells the worker's actor. These run on the compute thread.
struct compute_listener {
  std::function<void(const fingerprint&, const std::string& identity)> built;
  std::function<void(const holding&)> holds; ///< Before each of the next two.
  std::function<void(int64_t step)> rested;
  std::function<void(int64_t step)> synced;
  std::function<void()> first_step;
  std::function<void()> first_wait_for_data; ///< Of a generation.
  std::function<void(const step_trace&)> traced;
  std::function<void(const score&)> finished;
  std::function<void(file_kind, const save_id&, std::shared_ptr<const file_part>)> exported;
  std::function<void(const save_id&, const std::string& why)> export_failed;
  std::function<void(const std::string& problem, int suspect)> lost_contact;
  std::function<void(const std::string& failure, failure_kind)> failed;
  std::function<void(const std::string&)> warned;
  std::function<void()> released;
  std::function<void(bool wants_briefing, bool leads)> python_role;
  std::function<void(const job_message&)> news;
  /// The last that it tells. This one may come from any thread.
  std::function<void(int device, int64_t step, const gpu_fault&)> gpu_spoilt;
};

/// The part of a worker that runs the user's code on a thread of its own, and so may block for
/// ever. These are the actor's calls, none of which waits for that thread.
class compute {
public:
  virtual ~compute() = default;

  virtual void prepare(trainer_options options, python_program python) = 0;
  virtual void load(file_source checkpoint, const state_share& share) = 0;
  virtual void train(const generation& members) = 0;
  /// Exports a checkpoint after the current step, or at once if there is none. A holder that
  /// shares the saving only does so in a generation, with the others.
  virtual void save() = 0;
  /// For one that is parked.
  virtual void save_share(const save_id& id, const state_share& share) = 0;
  virtual void release() = 0;

  /// The index that this process has for the GPU that it was given.
  virtual int device_index(int given) const { return given; }

  /// At each heartbeat while the job waits for this worker to park.
  virtual void hurry() {}
  virtual void hear(const std::variant<briefing, newcomers>& /*news*/) {}

  step_journal& journal() { return journal_; }

protected:
  step_journal journal_;
};

} // namespace troupe
