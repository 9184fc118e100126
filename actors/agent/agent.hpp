#pragma once

#include "actors/agent/job_data.hpp"
#include "actors/agent/node_setup.hpp"
#include "actors/agent/standby.hpp"
#include "actors/protocol/basic_actor.hpp"
#include "actors/protocol/runtime.hpp"

#include <caf/typed_response_promise.hpp>

#include <deque>
#include <memory>
#include <thread>

namespace troupe {

struct agent_setup {
  endpoint supervisor;
  node_setup node;
  bool may_rename = false;
  struct {
    notice_sink notice, joined, refused;
  } tell;
};

/// One node: starts, watches and kills its workers, and keeps their data.
/// Without a supervisor it lets them work on.
class agent final : public basic_actor<agent_actor> {
public:
  agent(caf::actor_config& config, const agent_setup& setup);

  behavior_type make_behavior() override;
  void on_exit() override;

  void connected(const contact& link);
  void disconnected();

  /// Has the workers drained, and calls `done` when none is left or nobody can drain them. It is
  /// given the steps that are or may be lost, in words.
  void leave(std::function<void(const std::string&)> done);

  /// Meanwhile: says that it still waits, or gives up a supervisor that has fallen silent.
  void tell_of_departure();

private:
  struct worker {
    process_keeper::child_id child = 0;
    bool output_in_flight = false;
  };

  struct data_entry {
    std::unique_ptr<job_data> data;
    std::optional<data_opened> result;
  };

  using checkup_promise = caf::typed_response_promise<node_findings>;

  struct running_checkup {
    checkup_promise reply;
    std::jthread thread;
  };

  // agent_checkups.cpp
  void on(const node_checkup& message, checkup_promise reply);
  node_findings open_test_port();

  // agent.cpp
  void on(const start_worker& message);
  void on(const open_data& message);
  void forward_output(worker_id id);
  void on_child_exit(process_keeper::child_id child, const process_end& end,
                     const std::string& output);
  void check_departure();

  template <class Message>
  void tell_supervisor(Message&& message) {
    if (supervisor_)
      send(supervisor_, std::forward<Message>(message));
  }

  agent_setup setup_;
  node_offer offer_;
  std::string cluster_;
  supervisor_actor supervisor_;
  std::optional<process_keeper> keeper_;
  std::map<worker_id, worker> workers_;
  std::map<process_keeper::child_id, worker_id> children_;
  std::deque<worker_exit> exits_;
  std::map<job_id, data_entry> data_;
  std::map<job_id, standby> standbys_;
  std::function<void(const std::string&)> on_left_;
  std::string losses_;
  int silent_intervals_ = 0; ///< Calls of `tell_of_departure` since the last heartbeat.
  std::map<int64_t, running_checkup> checkups_;
  int64_t last_checkup_ = 0;
  unique_fd test_port_;
  int test_port_users_ = 0;
};

} // namespace troupe
