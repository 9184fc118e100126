#pragma once

#include "net/gate.hpp"
#include "net/world/board_signals.hpp"

#include <atomic>
#include <map>
#include <mutex>

namespace troupe {

/// A process's connection to a supervisor's board, which all its worlds there share.
class board_link {
public:
  /// Takes what the board says about one seat, on the link's thread. It must not block.
  /// The last signal is `refused` or `abort`, also if the board is lost.
  using listener = std::function<void(board_signal, const field_list&)>;

  /// The link to `supervisor`, which lasts as long as the process. Throws `gate_error`.
  static board_link& to(const endpoint& supervisor);

  explicit board_link(const endpoint& supervisor);

  /// The IP address by which the supervisor knows this host.
  const std::string& local_address() const { return local_address_; }

  /// Returns the ticket under which `hear` is told. The caller then sends `join`.
  uint64_t listen(listener hear);

  void send(uint64_t ticket, board_signal kind, const field_list& fields = {});

private:
  void connect();
  void take(const frame& given);
  void tell(uint64_t ticket, board_signal kind, const field_list& fields);
  void on_closed();
  void watch();

  endpoint supervisor_;
  std::string local_address_;
  std::mutex mutex_;
  std::shared_ptr<frame_link> link_; ///< None once it has closed.
  std::map<uint64_t, listener> listeners_;
  uint64_t last_ticket_ = 0;
  std::chrono::milliseconds timeout_ = std::chrono::seconds(10); ///< The loop's, as is the next.
  int quiet_spells_ = 0;
  std::unique_ptr<gate> gate_;
  frame_loop loop_;
};

} // namespace troupe
