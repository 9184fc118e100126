#pragma once

namespace troupe {

/// Tells whether a peer is silent. It counts heartbeats and not time, so a supervisor that was
/// itself suspended or starved finds nobody silent when it comes back.
class heartbeat {
public:
  /// Notes that a heartbeat is due, and returns whether it is worth sending: those that are
  /// unanswered will do to learn that a silent peer has woken.
  bool beat(int limit) {
    overdue_ = overdue_ || ++unanswered_ >= limit;
    return answers();
  }

  void heard() {
    unanswered_ = 0;
    overdue_ = false;
    connected_ = true;
  }

  void disconnect() { connected_ = false; }

  bool connected() const { return connected_; }
  bool overdue() const { return overdue_; }
  bool answers() const { return connected_ && !overdue_; }

private:
  int unanswered_ = 0;
  bool overdue_ = false;
  bool connected_ = false;
};

} // namespace troupe
