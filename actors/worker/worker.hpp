#pragma once

#include "actors/protocol/basic_actor.hpp"
#include "actors/protocol/runtime.hpp"
#include "actors/protocol/worker_identity.hpp"
#include "actors/state/participant.hpp"
#include "actors/worker/checkpoint_fetcher.hpp"
#include "actors/worker/compute.hpp"
#include "actors/worker/part_sender.hpp"
#include "actors/worker/worker_host.hpp"
#include "net/comm/peer_traffic.hpp"

namespace troupe {

/// A worker's actor. It never blocks, so it answers even while the compute thread is stuck.
/// Without a supervisor it lets that thread work on, and aborts nothing.
class worker final : public basic_actor<worker_actor> {
public:
  /// `asked_to_leave` is set by a signal handler.
  worker(caf::actor_config& config, const worker_identity& identity, compute* user_side,
         const std::atomic<bool>* asked_to_leave);

  behavior_type make_behavior() override;

  /// `port` is that of `serve_calls`, in a group's worker.
  void connected(const contact& link, uint16_t port);
  void disconnected() {
    job_ = nullptr;
    supervisor_ = nullptr;
  }

  /// What brings the compute thread's news to this actor.
  compute_listener listener(const poster& post);

private:
  void on_ping();
  void on(const prepare_order& given);
  void on(const order& given);
  void on(const form_order& given);
  void on(const part_done& news);
  void on(checkpoint_found found);

  void begin_job();
  void prepare();

  std::shared_ptr<remote_keys> keys_for(const generation& members);
  int threads_for(const form_order& given) const;
  void report();
  void send_steps();
  void tick();

  template <class Message>
  void tell_job(std::optional<Message> message) {
    if (message && job_)
      send(job_, std::move(*message));
  }

  worker_identity identity_;
  cluster_key key_ = load_cluster_key(troupe_home());
  compute& compute_;
  const std::atomic<bool>& asked_to_leave_;
  participant state_;
  job_actor job_;
  supervisor_actor supervisor_;
  std::optional<gpu_spoilt> spoilt_; ///< Told again on each new connection.

  prepare_order terms_;
  job_settings settings_;
  int host_cpus_ = 1; ///< Probed once for a job, since it takes reading files.
  std::stop_source released_;
  file_outlet outlet_;
  std::optional<part_sender> parts_; ///< While it has a job.
  state_share to_load_;
  std::shared_ptr<checkpoint_fetcher> fetcher_;
  std::optional<generation> generation_;
  peer_traffic traffic_;
  int64_t traffic_told_ = 0;
  score held_out_;
  std::chrono::steady_clock::time_point vitals_sent_;
  bool steps_in_flight_ = false;
  bool ticking_ = false;
};

} // namespace troupe
