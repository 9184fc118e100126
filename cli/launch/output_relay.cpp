#include "cli/launch/output_relay.hpp"

#include "base/text.hpp"
#include "cli/launch/console_output.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace troupe {
namespace {

constexpr size_t block_bytes = size_t{64} << 10U;
constexpr size_t tail_bytes = 4096;
constexpr int tail_lines = 10;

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
  console_output console;
  std::string block(block_bytes, 0);
  for (ssize_t count = 0; (count = ::read(source_.get(), block.data(), block.size())) > 0;) {
    const std::string_view bytes(block.data(), static_cast<size_t>(count));
    tail_ += bytes;
    tail_.erase(0, tail_.size() - std::min(tail_.size(), tail_bytes));
    last_heard_ = std::chrono::steady_clock::now();
    store(bytes);
    if (to_.filter)
      to_.filter->add(bytes);
    auto chunk = to_.label;
    chunk.text = bytes;
    to_.job(chunk);
    if (to_.console)
      console.print(chunk);
  }
  if (to_.filter)
    to_.filter->finish();
}

void output_relay::store(std::string_view bytes) {
  try {
    if (file_)
      write_all(file_.get(), bytes, "cannot write " + printable(to_.file.string()));
  } catch (const std::system_error& error) {
    file_.reset();
    const auto message = std::string(error.what()) + "; the job goes on";
    to_.job({output_chunk::from_troupe, "troupe: " + message + "\n", true});
    say(message);
  }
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
