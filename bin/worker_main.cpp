#include "actors/worker_main.hpp"
#include "model/builtin_models.hpp"

int main() {
  troupe::register_builtin_models();
  return troupe::run_worker();
}
