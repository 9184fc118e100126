#include "troupe/program.hpp"

#include "bin/perform.hpp"
#include "net/installation.hpp"

namespace troupe {

int run_program(int argc, char** argv) {
  serve_if_worker();
  return perform_command_line(argc, argv, own_program());
}

} // namespace troupe
