#pragma once

#include "actors/calls/signals.hpp"
#include "net/world/member.hpp"

namespace troupe {

/// A worker's part in a process group, which is a world with a deadline for each collective.
class process_group_member final : public detail::collectives_by_call<> {
public:
  process_group_member(world_order order, std::shared_ptr<frame_link> driver)
      : order_(std::move(order)), driver_(std::move(driver)) {}

  uint64_t number() const { return order_.world; }
  int rank() const override { return order_.ranks.rank; }
  int size() const override { return order_.ranks.world_size; }

  // On the compute thread.

  std::weak_ptr<const void> connection() const override { return member_; }
  /// Why it has ended, or nothing while it works.
  std::optional<std::string> ended() const { return member_->ended(); }
  /// Connects, and sets RANK and its kin.
  void connect();
  /// After `give_up`: waits for the links to be gone, and removes those variables.
  void leave();

  // On any thread.

  /// Ends the process group for all its members.
  void give_up(const std::string& why);

  /// Gives up if a collective is overdue. Returns when to look again, or nothing once it has ended.
  std::optional<std::chrono::milliseconds> watch();
  bool timed_out() const { return timed_out_; }

private:
  detail::tensor_list run(const detail::collective_call& call) override;
  void attempt(const char* name, const std::function<void()>& operation);

  world_order order_;
  std::shared_ptr<frame_link> driver_;
  std::atomic<bool> timed_out_ = false;
  std::mutex mutex_;
  std::shared_ptr<detail::world_member> member_;
  std::optional<std::string> given_up_;
  const char* waits_in_ = nullptr;
  std::chrono::steady_clock::time_point waits_since_;
};

} // namespace troupe
