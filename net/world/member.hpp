#pragma once

#include "net/comm/remote_keys.hpp"
#include "net/world/coordinator_link.hpp"
#include "net/world/operation.hpp"
#include "net/world/world_links.hpp"

#include <condition_variable>
#include <deque>

namespace troupe::detail {

struct member_options {
  std::string world;
  int rank = 0;
  int size = 1;
  std::string backend; ///< As in `world_options`.
  coordinator_link* coordinator = nullptr;
  std::string address; ///< For TCP and NCCL; by default the one that reaches the supervisor.
  at::Device device = at::kCPU;
  bool spare_cores = false;
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
  bool plain = false; ///< For a process group, which has only collectives. See `world_links`.
  /// Told once, before any operation fails for that reason. It must not call the member.
  std::function<void(const std::string& why)> on_end;
};

/// A process's seat in one world. It tears nothing down by itself: it asks the coordinator for the
/// fence, and aborts when told that every member is fenced. Any thread may call it.
///
/// Operations queue in **lanes**: one for the collectives, and one for each direction of each peer.
/// A lane gets a thread when it first needs one. A caller that would only wait does the work
/// itself.
class world_member : public std::enable_shared_from_this<world_member> {
public:
  /// Returns once the coordinator has seated it. Throws `input_error`, or `gate_error`.
  static std::shared_ptr<world_member> join(member_options options);

  explicit world_member(member_options options);

  const member_options& options() const { return options_; }
  operation formed() const { return operation(formed_); }
  backend kind() const;
  std::optional<std::string> ended() const;
  bool has_left() const;

  operation start_send(const tagged_tensor& message, int to);
  operation start_receive(const at::Tensor& into, int from);
  operation start(const collective_call& call);

  void send(const tagged_tensor& message, int to);
  tagged_tensor receive(const at::Tensor& into, int from);

  /// Unlike the others, it lets a `collective_mismatch` pass as it is.
  tensor_list run(const collective_call& call);

  /// Breaks the world for all its members. It does not wait.
  void give_up(const std::string& why, int suspect = -1);

  /// Returns when no other member needs this one any more.
  void leave();

  /// After that: waits until its threads and connections are gone, for `patience` at most.
  void await_teardown(std::chrono::milliseconds patience);

  world_error error(const std::string& why, int suspect = -1) const;

private:
  using lock_type = std::unique_lock<std::mutex>;
  enum class lane_kind { sending, receiving, collective };

  struct task {
    std::shared_ptr<operation_state> state;
    std::function<tensor_list()> work;
  };

  struct lane {
    lane_kind kind = lane_kind::collective;
    int peer = -1;
    std::deque<task> queue;
    std::condition_variable wake;
    bool has_thread = false;
    bool busy = false;
    std::atomic<bool> idle_receive = false; ///< It is busy, but no message has begun to arrive.
    int64_t done = 0;
  };

  /// A member that has left, and how far it had come with this one.
  struct departure {
    operation_counts done;
    bool released = false;
  };

  // member.cpp
  lane& lane_for(lane_kind kind, int peer);
  lane& collectives_lane() { return lanes_.back(); }
  bool is_free(const lane& which) const;
  operation enqueue(lane& which, std::function<tensor_list()> work);
  void serve(lane& which);
  template <class Work>
  auto perform(lock_type& lock, lane& which, const Work& work);
  template <class Work>
  auto perform_in_turn(lane& which, const Work& work);
  [[noreturn]] void explain_failure(lock_type& lock, const lane& which);
  void refuse_if_hopeless(const lane& which) const;
  std::optional<int> departed_peer(const lane& which) const;
  tagged_tensor receive_now(lane& which, const at::Tensor& into);

  // member_life.cpp
  void on(const world_key& news) { keys_->deliver(news.key, news.value); }
  void on(const world_seated& news);
  void on(const world_complete& news);
  void on(const world_fence& news);
  void on(const world_departure& news);
  void on(const world_abort& news) { abort_ = news; }
  void live();
  void connect();
  void ask_for_fence(const std::string& why, int suspect);
  void end(const std::string& why, int suspect);
  void release_the_departed();
  void tell(const to_coordinator& message) const { options_.coordinator->send(message); }

  member_options options_;
  uint64_t ticket_ = 0;
  std::stop_source ending_;
  std::shared_ptr<remote_keys> keys_;
  std::shared_ptr<operation_state> formed_ = std::make_shared<operation_state>();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string> answer_; ///< To `join`: why it was refused, or empty.
  backend kind_ = backend::shared_memory;
  std::optional<world_links> links_;
  std::vector<lane> lanes_;
  size_t queued_ = 0;
  std::map<int, departure> departed_;
  std::optional<std::string> ended_;
  int suspect_ = -1;
  bool connected_ = false;
  bool left_ = false;
  std::optional<world_abort> abort_;
  bool torn_down_ = true; ///< It has no thread that connects or will close.
};

} // namespace troupe::detail
