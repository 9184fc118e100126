#include "troupe/program.hpp"

#include "base/installation.hpp"
#include "cli/commands/table.hpp"

namespace troupe {

int run_program(int argc, char** argv) {
  serve_if_worker();
  return perform_command_line(argc, argv, own_program());
}

} // namespace troupe
