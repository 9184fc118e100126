// What needs no second process: odd orders of calls, and loading the CUDA module.

#include "base/errors.hpp"
#include "net/comm/cuda_loader.hpp"
#include "tests/comm/thread_world.hpp"
#include "tests/support/temp_dir.hpp"

#include <boost/test/unit_test.hpp>

#include <dlfcn.h>

using namespace troupe;
using namespace troupe::testing;

namespace {

constexpr auto cpu_back_ends = {backend::shared_memory, backend::tcp};

std::filesystem::path built_module() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../lib/libtroupe_cuda.so";
}

std::string refusal_of(const std::filesystem::path& module) {
  try {
    load_cuda(module);
  } catch (const input_error& error) {
    return error.what();
  }
  return "no refusal";
}

void check_mentions(const std::string& message, const std::string& text) {
  BOOST_TEST(message.find(text) != std::string::npos, message << " lacks " << text);
}

bool is_loaded(const char* library) {
  return ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
}

// libtorch_cuda is asked, not the module, so that a fault of the module is never a reason to skip.
boost::test_tools::assertion_result cuda_libraries_installed(boost::unit_test::test_unit_id) {
  boost::test_tools::assertion_result result(false);
  if (!std::filesystem::exists(built_module()))
    result.message() << "the CUDA module is not built";
  else if (::dlopen(TROUPE_LIBTORCH_CUDA, RTLD_LAZY) == nullptr)
    result.message() << ::dlerror();
  else
    return true;
  return result;
}

} // namespace

BOOST_AUTO_TEST_CASE(a_communicator_can_be_ended_without_ever_connecting) {
  for (const auto kind : cpu_back_ends) {
    thread_world world(2, kind);
    world.close();
    world.close();
    BOOST_CHECK_THROW(world.member(0).connect(world.keys()), interrupted);
    BOOST_CHECK_THROW(world.member(1).wait(), interrupted);
  }
}

BOOST_AUTO_TEST_CASE(a_closed_communicator_keeps_no_hold_on_the_rendezvous) {
  thread_world world(3, backend::shared_memory);
  world.run([](communicator& comm) { comm.wait(); });
  world.close();
  BOOST_TEST(world.keys().use_count() == 1);
}

BOOST_AUTO_TEST_CASE(a_world_of_one_needs_no_rendezvous_and_obeys_the_fence) {
  for (const auto kind : cpu_back_ends) {
    const auto comm = make_communicator({.kind = kind});
    comm->connect(nullptr);
    comm->wait();
    comm->fence();
    BOOST_CHECK_THROW(comm->wait(), interrupted);
  }
}

BOOST_AUTO_TEST_CASE(tcp_names_an_interface_that_it_cannot_listen_on) {
  ::setenv("GLOO_SOCKET_IFNAME", "nowhere0", 1);
  thread_world world(2, backend::tcp);
  BOOST_CHECK_EXCEPTION(world.member(1).connect(world.keys()), communication_error,
                        [](const communication_error& error) {
                          check_mentions(error.what(), "nowhere0 (GLOO_SOCKET_IFNAME)");
                          return error.suspect() == 1;
                        });
  ::unsetenv("GLOO_SOCKET_IFNAME");
}

BOOST_AUTO_TEST_CASE(shared_memory_names_rank_zero_if_it_is_gone) {
  thread_world world(2);
  world.keys()->put("shared-memory", "/proc/self/fd/0 1:1 65536");
  BOOST_CHECK_EXCEPTION(world.member(1).connect(world.keys()), communication_error,
                        [](const communication_error& error) { return error.suspect() == 0; });
}

BOOST_AUTO_TEST_CASE(cpu_back_ends_load_neither_libtorch_cuda_nor_nccl) {
  BOOST_TEST(is_loaded("libtorch_cpu.so"));
  BOOST_TEST(!is_loaded("libtorch_cuda.so"));
  BOOST_TEST(!is_loaded("libnccl.so.2"));
}

BOOST_AUTO_TEST_CASE(a_missing_or_broken_module_is_explained) {
  const temp_dir folder;
  check_mentions(refusal_of(folder / "absent.so"), "build");
  check_mentions(refusal_of(folder / "absent.so"), "job.device=cpu");
  check_mentions(refusal_of(folder.write("text.so", "no library")), "does not load");
}

BOOST_AUTO_TEST_CASE(the_real_module_loads_whole_and_says_that_there_is_no_gpu,
                     *boost::unit_test::precondition(cuda_libraries_installed)) {
  ::setenv("CUDA_VISIBLE_DEVICES", "", 1);
  const auto refusal = refusal_of(built_module());
  BOOST_TEST_MESSAGE(refusal);
  BOOST_TEST((refusal.find("NVIDIA driver") != std::string::npos ||
              refusal.find("finds no device") != std::string::npos),
             refusal);
  check_mentions(refusal, "job.device=cpu");
  BOOST_TEST(is_loaded(built_module().c_str()));
}
