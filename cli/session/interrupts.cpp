#include "cli/session/interrupts.hpp"

#include "cli/session/command.hpp"

#include <atomic>
#include <csignal>
#include <unistd.h>

namespace troupe {
namespace {

std::atomic<pthread_t> signal_waiter;
std::atomic<bool> warned = false;

/// Runs on a thread that was there before the signals were blocked, as one of libtorch's may be.
void pass_signal_on(int number) {
  ::pthread_kill(signal_waiter, number);
}

} // namespace

interrupts::~interrupts() {
  for (const auto& [number, action] : replaced_)
    ::sigaction(number, &action, nullptr);
  if (thread_.request_stop())
    ::pthread_kill(thread_.native_handle(), SIGINT);
}

std::stop_token interrupts::token() {
  const std::lock_guard lock(mutex_);
  if (thread_.joinable())
    return source_.get_token();
  sigset_t watched;
  ::sigemptyset(&watched);
  ::sigaddset(&watched, SIGINT);
  ::sigaddset(&watched, SIGTERM);
  // Under nohup it is ignored, and waiting for it would undo that.
  struct sigaction hangup{};
  if (::sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
    ::sigaddset(&watched, SIGHUP);
  ::pthread_sigmask(SIG_BLOCK, &watched, nullptr);
  thread_ = std::jthread([this, watched](const std::stop_token& done) {
    for (int number = 0; ::sigwait(&watched, &number) == 0 && !done.stop_requested();)
      on_signal(number);
  });
  signal_waiter = thread_.native_handle();
  struct sigaction pass_on{};
  pass_on.sa_handler = pass_signal_on;
  pass_on.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGHUP})
    if (::sigismember(&watched, number) == 1)
      ::sigaction(number, &pass_on, &replaced_[number]);
  return source_.get_token();
}

bool interrupts::forget_ctrl_c() {
  const std::lock_guard lock(mutex_);
  if (!terminated_ && source_.stop_requested())
    source_ = {};
  return !terminated_;
}

void interrupts::on_signal(int number) {
  const std::lock_guard lock(mutex_);
  if (number == SIGINT && source_.stop_requested() && !forgiving_)
    ::_exit(exit_cancelled); // The kernel kills this process's workers.
  terminated_ = terminated_ || number != SIGINT;
  source_.request_stop();
}

void ignore_warning_signals() {
  for (const int number : {SIGUSR1, SIGUSR2})
    std::signal(number, [](int) { warned = true; });
}

bool take_warning_signal() {
  return warned.exchange(false);
}

} // namespace troupe
