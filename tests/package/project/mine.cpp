// It uses nothing of libtorch itself, so a linker would like to leave that out.

#include <troupe/program.hpp>

#include <thread>
#include <unistd.h>

int main(int argc, char** argv) {
  // Like a thread of libtorch's, it is there before troupe is, and may be handed any signal.
  std::thread([] {
    for (;;)
      ::pause();
  }).detach();
  troupe::register_builtin_models();
  return troupe::run_program(argc, argv);
}
