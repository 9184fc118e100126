#include "cli/commands/table.hpp"

int main(int argc, char** argv) {
  return troupe::perform_command_line(argc, argv, "");
}
