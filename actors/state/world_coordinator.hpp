#pragma once

#include "actors/state/fence_barrier.hpp"
#include "net/comm/world_messages.hpp"

#include <functional>
#include <map>
#include <memory>

namespace troupe {

/// Where the members of worlds and process groups meet. It seats them, passes their keys on, and
/// when a world breaks it fences every member before any aborts. Pure: it only calls `tell`.
class world_coordinator {
public:
  using messenger = std::function<void(uint64_t client, const to_member&)>;

  world_coordinator(const link_settings& links, messenger tell)
      : links_(links), tell_(std::move(tell)) {}

  /// A client is a process, which may have many seats.
  void on(uint64_t client, const to_coordinator& message);

  /// The client is gone. `how` is such as "has died".
  void lose(uint64_t client, const std::string& how);

private:
  struct seat {
    uint64_t client = 0;
    world_join request;
    std::optional<std::set<int>> needed_by; ///< Once it is leaving: who may still need it.
  };

  struct meeting {
    std::string name;
    std::map<int, seat> seats; ///< By rank.
    bool complete = false;
    fence_barrier fence;
  };

  struct place {
    std::shared_ptr<meeting> world;
    int rank = 0;
  };

  void seat_member(uint64_t client, const world_join& request);
  static std::string objection(const meeting& world, const world_join& request);
  void open(meeting& world);
  void withdraw(meeting& world, int rank, const std::string& why);
  void fence(meeting& world, const world_fence& order);
  void begin_leaving(meeting& world, int rank, const world_leave& message);
  void free_name(const meeting& world);
  void dismiss(meeting& world, int rank);
  void dismiss_those_who_may_go(meeting& world);

  template <class Message>
  void tell(const seat& to, Message message) const {
    message.ticket = to.request.ticket;
    tell_(to.client, std::move(message));
  }

  template <class Message>
  void tell_all(const meeting& world, const Message& message) const {
    for (const auto& [rank, each] : world.seats)
      tell(each, message);
  }

  link_settings links_;
  messenger tell_;
  std::map<std::string, std::shared_ptr<meeting>> names_;
  std::map<std::pair<uint64_t, uint64_t>, place> places_; ///< By client and ticket.
};

} // namespace troupe
