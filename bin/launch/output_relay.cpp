#include "bin/launch/output_relay.hpp"

#include "config/text.hpp"

#include <array>
#include <cstdio>
#include <fcntl.h>
#include <mutex>
#include <poll.h>
#include <unistd.h>

namespace troupe {
namespace {

constexpr size_t block_bytes = size_t{64} << 10U;
constexpr size_t tail_bytes = 4096;
constexpr int tail_lines = 10;

/// Output that nobody reads any more is dropped: it must not end a job.
void write_to_console(int stream, std::string_view bytes) {
  static std::mutex turn;
  const std::scoped_lock lock(turn);
  while (!bytes.empty()) {
    const auto written = ::write(stream, bytes.data(), bytes.size());
    pollfd room{stream, POLLOUT, 0};
    if (written >= 0)
      bytes.remove_prefix(static_cast<size_t>(written));
    else if (errno != EAGAIN || ::poll(&room, 1, -1) < 0)
      return;
  }
}

} // namespace

output_relay::output_relay(unique_fd source, targets to)
    : source_(std::move(source)), to_(std::move(to)) {
  if (!to_.file.empty()) {
    file_ = unique_fd(::open(to_.file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!file_)
      throw_errno("cannot write " + printable(to_.file.string()));
  }
  thread_ = std::jthread([this] { run(); });
}

void output_relay::run() {
  std::string block(block_bytes, 0);
  for (ssize_t count = 0; (count = ::read(source_.get(), block.data(), block.size())) > 0;) {
    const std::string_view bytes(block.data(), static_cast<size_t>(count));
    tail_ += bytes;
    tail_.erase(0, tail_.size() - std::min(tail_.size(), tail_bytes));
    store(bytes);
    show(bytes);
  }
  if (!open_line_.empty())
    show("\n");
}

void output_relay::store(std::string_view bytes) {
  try {
    if (file_)
      write_all(file_.get(), bytes, "cannot write " + printable(to_.file.string()));
  } catch (const std::system_error& error) {
    file_.reset();
    write_to_console(STDERR_FILENO, std::string("troupe: ") + error.what() + "; the job goes on\n");
  }
}

void output_relay::show(std::string_view bytes) {
  if (to_.console < 0)
    return;
  if (to_.prefix.empty())
    return write_to_console(to_.console, bytes);
  std::string lines;
  for (size_t at = 0; at < bytes.size(); ++at) {
    open_line_ += bytes[at];
    // A progress bar redraws its line after a lone carriage return.
    const bool ends =
        bytes[at] == '\n' || (bytes[at] == '\r' && !bytes.substr(at).starts_with("\r\n"));
    if (ends || open_line_.size() == block_bytes)
      lines.append(to_.prefix).append(std::exchange(open_line_, {})).append(ends ? "" : "\n");
  }
  write_to_console(to_.console, lines);
}

std::string output_relay::finish() {
  if (thread_.joinable())
    thread_.join();
  tail_.erase(tail_.find_last_not_of("\r\n") + 1);
  int lines = 0;
  for (auto at = tail_.size(); at-- > 0;)
    if (tail_[at] == '\n' && ++lines == tail_lines)
      return tail_.substr(at + 1);
  return tail_;
}

} // namespace troupe
