#pragma once

#include "net/world/board_signals.hpp"

#include <map>
#include <optional>
#include <set>

namespace troupe {

/// Where the members of named worlds meet. It seats them, passes their keys on, and when a world
/// breaks it fences every member before any aborts. Pure: it only calls `tell`.
class board {
public:
  /// One seat of one process.
  struct address {
    uint64_t link = 0;
    uint64_t ticket = 0;

    auto operator<=>(const address&) const = default;
  };

  using messenger = std::function<void(const address&, board_signal, const field_list&)>;

  explicit board(messenger tell) : tell_(std::move(tell)) {}

  /// Throws `std::logic_error` for fields that make no sense.
  void on(const address& from, board_signal kind, const field_list& fields);

  /// The process behind `link` is gone. `how` is such as "has died".
  void lose(uint64_t link, const std::string& how);

private:
  struct seat {
    address at;
    seat_request request;
    bool fenced = false;
    std::optional<std::set<int>> holding_on; ///< Once it is leaving: who may still need it.
  };

  struct meeting {
    std::string name;
    std::map<int, seat> seats; ///< By rank.
    bool complete = false;
    bool broken = false;
  };

  struct place {
    std::shared_ptr<meeting> world;
    int rank = 0;
  };

  void seat_member(const address& from, const seat_request& request);
  static std::string objection(const meeting& world, const seat_request& request);
  void open(meeting& world);
  void withdraw(meeting& world, int rank, const std::string& why);
  void fence(meeting& world, const std::string& why, const std::string& suspect);
  void begin_leaving(meeting& world, int rank, const field_list& last_words);
  void free_name(const meeting& world);
  void tell_all(const meeting& world, board_signal kind, const field_list& fields) const;
  void dismiss(meeting& world, int rank);
  void dismiss_those_who_may_go(meeting& world);

  messenger tell_;
  std::map<std::string, std::shared_ptr<meeting>> names_;
  std::map<address, place> places_;
};

} // namespace troupe
