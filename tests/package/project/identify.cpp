// Prints its id, and then after each line of input whether it has been replaced.

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>

namespace troupe {
uint32_t program_id();
bool program_was_replaced();
} // namespace troupe

int main() {
  std::cout << std::unitbuf << troupe::program_id() << '\n';
  for (std::string line; std::getline(std::cin, line);)
    std::cout << "replaced: " << troupe::program_was_replaced() << '\n';
  std::_Exit(0); // The test alters the code that would run last.
}
