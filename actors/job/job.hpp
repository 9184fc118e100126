#pragma once

#include "actors/disk/run_folder.hpp"
#include "actors/disk/state_folder.hpp"
#include "actors/insight/history_recorder.hpp"
#include "actors/insight/rank_monitor.hpp"
#include "actors/job/event_log.hpp"
#include "actors/job/file_server.hpp"
#include "actors/job/log_feed.hpp"
#include "actors/protocol/basic_actor.hpp"
#include "actors/state/key_store.hpp"
#include "actors/state/membership.hpp"

#include <caf/typed_response_promise.hpp>

#include <memory>

namespace troupe {

/// What a job's actor starts from.
struct job_setup {
  job_record record;
  job_settings settings;
  std::shared_ptr<run_folder> folder;            ///< None if the job is adopted.
  std::shared_ptr<state_folder> state;           ///< None without `--state`.
  std::shared_ptr<const checkpoint_shelf> shelf; ///< None without `job.checkpoints`.
  int64_t shelved_step = no_step; ///< Its newest checkpoint, unless the job is adopted.
  bool adopted = false;
  supervisor_actor supervisor;
  std::string supervisor_address;
  std::chrono::milliseconds silence_timeout{};
  std::chrono::milliseconds heartbeat_interval{};
  link_settings links;
};

/// One job: it feeds `membership`, carries out its effects, and keeps the job's `--out`.
/// After the end it stays, to answer for the result.
class job final : public basic_actor<job_actor> {
public:
  job(caf::actor_config& config, const job_setup& setup);

  behavior_type make_behavior() override;
  void on_exit() override;

private:
  using clock = std::chrono::steady_clock;
  using promise = caf::typed_response_promise<job_answer>;

  struct worker_link {
    lease terms;
    worker_actor handle;
    data_settings decoded;
    int pid = 0;
    int rank = output_chunk::unranked; ///< In the latest generation that it was in.
    bool has_trained = false;
  };

  /// The latest word of a worker that waits for its stream.
  struct starvation {
    worker_id worker = 0;
    int64_t step = 0;
    clock::time_point told;
  };

  // job.cpp
  void start();
  void tick();
  void settle_soon();
  void settle();
  void store_record();
  void carry_out(const effect::send& what);
  void carry_out(const effect::form& what);
  void carry_out(const effect::want& what);
  void carry_out(const effect::give_back& what);
  void carry_out(const effect::kill& what);
  void carry_out(const effect::lost& what);
  void carry_out(const effect::resumed& what);
  void carry_out(const effect::paused& what);
  void carry_out(const effect::fell_back& what);
  void carry_out(const effect::unsaved& what);
  void carry_out(const effect::save_stalled& what);
  void carry_out(const effect::ended& what);
  void unlink(worker_id worker);

  // job_workers.cpp
  void on(const worker_granted& message);
  void on(const worker_online& message);
  void on(const worker_news& message);
  void on(const worker_output& message);
  void on(const worker_report& message);
  void on(const step_batch& message);
  void on(const rank_report& message);
  void on(const key_value& message);
  void on(const key_wanted& message);
  void take_idle_report(worker_id worker);
  void take_steps(const step_batch& batch);

  // job_python.cpp
  void on(const briefing& message);
  void on(const scalars_logged& message);
  void on(const speed_news& message);
  void on(const python_traceback& message);
  void note_python_report(const member_report& report);
  void tend_newcomers();
  bool is_shown(worker_id worker) const;

  // job_folder.cpp
  void adopt_folder();
  void watch_folder();
  void tend_folder();
  void open_files();

  // job_files.cpp
  /// Runs `work` on the disk's thread, and `then` on this one, unless the job has ended.
  void on_disk(std::function<void(file_server&)> work,
               std::function<void(const std::string& error)> then = {});
  void show_transfer(const char* verb, int64_t step, uint64_t done, uint64_t bytes);
  void on(const part_offer& message);
  void on(file_chunk&& message);
  void on(const piece_stored& message);
  void on(const export_failed& message);
  void tend_parts();
  void end_attempt(int64_t number, const std::string& path, const std::string& error);
  void note_file(file_kind kind, int64_t step, const std::string& path, const std::string& error);
  void fail_checkpoint(int64_t step, const std::string& error);
  void checkpoint_failed(const std::string& message, const std::string& error);

  // job_loading.cpp
  void look_up_shelved_step();
  void on(const checkpoint_wanted& message);
  void on(const chunk_wanted& message);
  void on(const piece_loaded& message);
  void offer_checkpoint(worker_id worker, const file_server::choice& made);
  void reject_checkpoint(worker_id finder, const std::string& complaint);

  // job_clients.cpp
  void on(const job_command& message, promise reply);
  void on(const follow_job& message);
  void replace(int rank, bool anyway);
  job_status status() const;
  void answer_all(std::vector<promise>& waiting, const job_answer& answer);

  /// Sends to a worker, if it is linked.
  template <class Message>
  void tell(worker_id worker, Message&& message) {
    if (const auto link = workers_.find(worker); link != workers_.end() && link->second.handle)
      send(link->second.handle, std::forward<Message>(message));
  }

  job_setup setup_;
  membership members_;
  event_feed feed_;
  std::optional<event_log> events_; ///< Until the end.
  log_feed logs_;
  std::map<worker_id, worker_link> workers_;
  std::map<worker_id, member_report> idle_reports_; ///< Held until their workers' output is here.
  std::set<std::string> told_once_;
  python_staging staging_;
  std::optional<newcomers> newcomers_told_;
  worker_id leader_ = 0; ///< Of a Python job, once one has said that it is.
  worker_id thrower_ = 0;
  key_store keys_;
  job_progress progress_;
  starvation starved_;
  rank_monitor ranks_;
  history_recorder history_;

  takes<local_task> disk_thread_;
  std::shared_ptr<file_server> files_; ///< Used only on `disk_thread_`.
  part_collector parts_;
  clock::time_point last_offer_;
  /// The first part of the checkpoint that goes to `--out`, since the store has failed it.
  std::pair<worker_id, int64_t> diverted_;
  checkpoint_found loading_;
  std::string first_damage_; ///< What was wrong with the newest checkpoint that could not be used.

  std::vector<promise> awaiting_end_;
  std::vector<promise> awaiting_checkpoint_;

  clock::time_point last_tick_ = clock::now();
  clock::time_point last_comparison_ = clock::now();
  clock::time_point last_checkpoint_ = clock::now();
  std::optional<clock::time_point> stopped_training_;
  int64_t stored_revision_ = -1; ///< -1 has the record stored, whether or not it has changed.
  int64_t skips_told_ = 0;
  int64_t worker_memory_ = 0; ///< As the supervisor was last told.
  std::string transfer_;      ///< How far the checkpoint that is on its way has come, in words.
  bool settle_pending_ = false;
  bool ranked_ = false;
  bool has_trained_ = false;
  bool told_of_sharing_ = false;
  bool state_failing_ = false;
  bool folder_missed_ = false; ///< At the latest look.
  bool checkpoint_owed_ = false;
  std::string model_error_; ///< Why the latest could not be written, as are the next.
  std::string checkpoint_error_;
  std::string store_error_;
};

} // namespace troupe
