#pragma once

#include "base/sleep.hpp"

#include <csignal>
#include <map>
#include <mutex>
#include <stop_token>
#include <thread>

namespace troupe {

/// Turns SIGINT, SIGTERM and SIGHUP into a request to stop. A second Ctrl-C ends the process.
class interrupts {
public:
  ~interrupts();

  /// The token that the next signal stops. Until the first call, signals do what they always do.
  std::stop_token token();

  /// While set, Ctrl-C never ends the process, however often it is pressed.
  void set_forgiving(bool forgiving) { forgiving_ = forgiving; }

  /// Whether a signal other than Ctrl-C has come.
  bool terminated() const { return terminated_; }

  /// Forgets Ctrl-C. Returns false if another signal came, which cannot be forgotten.
  bool forget_ctrl_c();

private:
  void on_signal(int number);

  std::mutex mutex_;
  std::stop_source source_;
  std::atomic<bool> forgiving_ = false;
  std::atomic<bool> terminated_ = false;
  std::map<int, struct sigaction> replaced_;
  std::jthread thread_;
};

/// From now on SIGUSR1 and SIGUSR2, with which a scheduler warns of a time limit, do not end the
/// process.
void ignore_warning_signals();

/// Whether one of them has come since the last call.
bool take_warning_signal();

} // namespace troupe
