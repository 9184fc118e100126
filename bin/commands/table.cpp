#include "bin/commands/table.hpp"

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

} // namespace troupe
