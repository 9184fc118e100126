#include "cli/launch/console_output.hpp"

#include <mutex>
#include <poll.h>
#include <system_error>
#include <unistd.h>

namespace troupe {
namespace {

/// Returns 0, or why not all was written.
int write_to_console(bool is_error, std::string_view bytes) {
  const int stream = is_error ? STDERR_FILENO : STDOUT_FILENO;
  while (!bytes.empty()) {
    const auto written = ::write(stream, bytes.data(), bytes.size());
    pollfd room{stream, POLLOUT, 0};
    if (written >= 0)
      bytes.remove_prefix(static_cast<size_t>(written));
    else if (errno != EAGAIN || ::poll(&room, 1, -1) < 0)
      return errno;
  }
  return 0;
}

/// Both streams may be one pipe, in which long writes would mix.
void write_in_turn(bool is_error, std::string_view bytes) {
  static std::mutex turn;
  const std::scoped_lock lock(turn);
  static bool told = false;
  if (const int error = write_to_console(is_error, bytes);
      error != 0 && error != EPIPE && !std::exchange(told, true))
    say("cannot print the script's output: " + std::generic_category().message(error) +
        "; the job goes on");
}

} // namespace

console_output::~console_output() {
  for (auto& [source, stream] : streams_)
    write_in_turn(source.second, stream.first.finish(stream.second));
}

void console_output::print(const output_chunk& chunk) {
  if (!chunk.shown)
    return;
  if (chunk.after_gap)
    say("output came too fast, and some is left out; --log-dir with --tee keeps all");
  if (chunk.prefix.empty())
    return write_in_turn(chunk.is_error, chunk.text);
  auto& [lines, prefix] = streams_[{chunk.rank, chunk.is_error}];
  prefix = chunk.prefix;
  write_in_turn(chunk.is_error, lines.add(chunk.text, prefix));
}

void say(const std::string& text) {
  write_to_console(true, "troupe: " + text + "\n");
}

} // namespace troupe
