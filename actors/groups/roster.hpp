#pragma once

#include "actors/driver/cluster_link.hpp"
#include "actors/groups/group_lock.hpp"
#include "actors/groups/remote_worker.hpp"
#include "net/gate.hpp"
#include "troupe/group.hpp"

namespace troupe::detail {

/// A group's options, checked.
struct group_plan {
  std::shared_ptr<cluster_link> cluster;
  group_options options;
  demand needs;
  std::shared_ptr<report_desk> reports;
};

/// The workers of a group, from its start to its shutdown. Changes take turns, block, and are
/// called without the `group_lock`.
class roster : public std::enable_shared_from_this<roster> {
public:
  explicit roster(group_plan plan);

  void add(int count);
  /// Those that are no longer members are left out, here and in the next.
  void replace(worker_list workers, const std::string& cause);
  void remove(worker_list workers, std::chrono::milliseconds grace);

  /// Also interrupts a change that waits.
  void close(std::chrono::milliseconds grace);

  // Under the lock.

  /// In the order of their ranks.
  const worker_list& members() const { return members_; }
  bool closing() const { return closing_; }

private:
  // roster.cpp
  void grow(group_lock& lock, int count, const worker_list& replaced);
  void reserve(group_lock& lock, int count, const worker_list& replaced);
  void connect(group_lock& lock, const std::shared_ptr<remote_worker>& worker);
  void set_up(group_lock& lock, instant deadline);
  void require_one_program(const pending_call& assigned);
  void seat_members(const worker_list& workers);
  void dismiss(group_lock& lock, const worker_list& workers, std::chrono::milliseconds grace,
               const std::string& cause);
  void ask(const worker_list& release, int add);
  void keep_members(worker_list& workers) const;
  void throw_if_over() const;

  // roster_news.cpp
  reservation_callbacks listener();
  void on_changed(int64_t request, const std::vector<lease>& granted);
  void on_gone(worker_id id, const std::string& cause);
  void on_output(worker_id id, const std::string& text, bool last);
  void on_hang_up(const std::weak_ptr<remote_worker>& weak);

  group_plan plan_;
  std::mutex changing_;
  worker_list members_;
  worker_list newcomers_;
  std::map<worker_id, std::shared_ptr<remote_worker>> unreaped_;
  std::vector<worker_id> unwanted_; ///< Granted for a request that had been given up.
  int64_t request_ = 0;
  int64_t answered_ = 0;
  std::string shortage_;
  std::optional<uint32_t> program_;
  bool closing_ = false;
  bool supervisor_lost_ = false;

  gate gate_;
  frame_loop loop_;
  std::unique_ptr<reservation> reservation_;
};

} // namespace troupe::detail
