#include "cli/commands/table.hpp"
#include "cli/session/session.hpp"
#include <csignal>
#include <fcntl.h>
#include <unistd.h>

namespace troupe {

std::span<const command> all_commands() {
  static const command table[] = {run_command(),        status_command(),     watch_command(),
                                  scale_command(),      drain_command(),      replace_command(),
                                  cancel_command(),     checkpoint_command(), wait_command(),
                                  logs_command(),       doctor_command(),     launch_command(),
                                  predict_command(),    generate_command(),   console_command(),
                                  supervisor_command(), agent_command(),      up_command(),
                                  down_command(),       completion_command(), daemon_command()};
  return table;
}

int perform_command_line(int argc, char** argv, const std::string& program) {
  // Were a standard stream closed, the first socket would take its number and be printed to.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (::fcntl(stream, F_GETFD) < 0)
      ::open("/dev/null", O_RDWR);

  // Blocked rather than ignored, since workers start with a clean mask but inherit what is ignored.
  sigset_t failed_writes;
  ::sigemptyset(&failed_writes);
  ::sigaddset(&failed_writes, SIGPIPE);
  ::sigaddset(&failed_writes, SIGXFSZ);
  ::pthread_sigmask(SIG_BLOCK, &failed_writes, nullptr);

  session context;
  context.program = program;
  return execute(context, {argv + std::min(argc, 1), argv + argc});
}

} // namespace troupe
