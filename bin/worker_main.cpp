#include "troupe/program.hpp"

int main() {
  troupe::register_builtin_models();
  return troupe::run_worker();
}
