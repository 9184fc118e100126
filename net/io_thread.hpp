#pragma once

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <csignal>
#include <thread>

namespace troupe {

/// Runs `io` until it is stopped, or has nothing left to do after the thread was asked to stop.
inline std::jthread start_io_thread(boost::asio::io_context& io, const char* name) {
  return std::jthread([&io, name](const std::stop_token& stop) {
    // Signals are for the threads that wait for them.
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    ::pthread_setname_np(::pthread_self(), name);
    auto work = boost::asio::make_work_guard(io);
    const std::stop_callback release(stop, [&] { work.reset(); });
    io.run();
  });
}

} // namespace troupe
