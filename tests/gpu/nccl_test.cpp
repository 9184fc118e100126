// NCCL's control flow, against the double.

#include "base/errors.hpp"
#include "net/comm/cuda_module.hpp"
#include "net/tensor/tensor_buffer.hpp"
#include "tests/comm/thread_world.hpp"
#include "tests/gpu/simulated_gpus.hpp"
#include "tests/support/processes.hpp"

#include <ATen/ops/ones.h>
#include <boost/test/unit_test.hpp>

#include <future>

using namespace troupe;
using namespace troupe::testing;
using nccl_double::control;
using nccl_double::seen;

namespace {

struct lone_rank : simulated_gpus {
  ~lone_rank() {
    comm->abort();
    comm->close();
    BOOST_TEST(seen().live_communicators.load() == 0);
  }

  /// Connects, and starts an operation whose kernel spins.
  void start_stuck_operation() {
    comm->connect(keys);
    control().hold_kernels = true;
    comm->start_all_reduce(buffer_of(tensor));
    comm->hold_back(nullptr); // The double launches a kernel only when it is polled.
    wait_until("the kernel to spin", [] { return seen().kernels_started == 2; });
  }

  std::future<void> wait_elsewhere() const {
    return std::async(std::launch::async, [this] { comm->wait(); });
  }

  bool holds_junk() const { return tensor.eq(nccl_double::junk).all().item<bool>(); }

  std::shared_ptr<local_rendezvous> keys = std::make_shared<local_rendezvous>();
  std::shared_ptr<communicator> comm = make_communicator({.kind = backend::nccl});
  at::Tensor tensor = at::ones({64}, at::device(card(0)).dtype(at::kByte));
};

void prepare_module() {
  troupe_cuda_module_4()->prepare();
}

void connect_one_rank() {
  thread_world(1, backend::nccl).run([](communicator&) {});
}

void await_held_call() {
  wait_until("a call to be held", [] { return seen().held_calls > 0; });
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(nccl, lone_rank)

BOOST_AUTO_TEST_CASE(connecting_includes_a_first_collective) {
  comm->connect(keys);
  BOOST_TEST(seen().kernels_started.load() == 1);
}

BOOST_AUTO_TEST_CASE(every_call_in_progress_is_polled_to_success_before_the_next) {
  control().polls_in_progress = 25;
  comm->connect(keys);
  comm->start_all_reduce(buffer_of(tensor));
  comm->start_broadcast(buffer_of(tensor), 0);
  comm->wait();
  BOOST_TEST(seen().in_progress_answers.load() >= 4 * 25);
  BOOST_TEST(seen().kernels_started.load() == 3);
}

BOOST_AUTO_TEST_CASE(a_failed_init_is_reported_and_still_freed) {
  control().call_result = ncclSystemError;
  BOOST_CHECK_EXCEPTION(comm->connect(keys), communication_error,
                        says("connecting: unhandled system error (as the test wished)"));
  BOOST_TEST(seen().live_communicators.load() == 1);
}

BOOST_AUTO_TEST_CASE(a_failed_launch_is_kept_for_wait_and_stops_later_ones) {
  comm->connect(keys);
  control().call_result = ncclSystemError;
  comm->start_all_reduce(buffer_of(tensor));
  control().call_result = ncclInProgress;
  comm->start_broadcast(buffer_of(tensor), 0);
  BOOST_CHECK_EXCEPTION(comm->wait(), communication_error, says("starting a collective"));
  BOOST_TEST(seen().kernels_started.load() == 1);
}

BOOST_AUTO_TEST_CASE(an_asynchronous_error_ends_the_wait_and_aborts_nothing) {
  start_stuck_operation();
  control().async_error = ncclRemoteError;
  BOOST_CHECK_EXCEPTION(comm->wait(), communication_error, says("remote process exited"));
  comm->fence();
  BOOST_TEST(seen().aborts_started.load() == 0);
}

BOOST_AUTO_TEST_CASE(another_thread_finds_the_error_that_an_owner_stuck_in_cuda_cannot) {
  start_stuck_operation();
  auto owner = std::async(std::launch::async, drain_device, 0);
  BOOST_TEST(!comm->poll_failure());
  control().async_error = ncclRemoteError;
  says("remote process exited")(comm->poll_failure().value());
  comm->abort();
  owner.get();
}

BOOST_AUTO_TEST_CASE(an_error_counts_even_if_the_kernel_has_ended) {
  comm->connect(keys);
  comm->start_all_reduce(buffer_of(tensor));
  comm->hold_back(nullptr);
  drain_device(0);
  control().async_error = ncclRemoteError;
  BOOST_CHECK_THROW(comm->wait(), communication_error);
}

BOOST_AUTO_TEST_CASE(junk_from_a_peers_abort_is_no_success) {
  start_stuck_operation();
  // The owner is well into its wait when the fence comes, and then finds a finished kernel.
  control().hold_polls = true;
  auto waiting = wait_elsewhere();
  await_held_call();
  comm->fence();
  control().peer_aborted = true;
  drain_device(0);
  control().hold_polls = false;
  BOOST_CHECK_THROW(waiting.get(), interrupted);
  BOOST_TEST(holds_junk());
  BOOST_TEST(seen().aborts_started.load() == 0);
}

BOOST_AUTO_TEST_CASE(abort_frees_an_owner_stuck_in_a_cuda_synchronization) {
  start_stuck_operation();
  auto owner = std::async(std::launch::async, [this] {
    drain_device(0);
    comm->wait();
  });
  comm->abort();
  BOOST_CHECK_THROW(owner.get(), interrupted);
  BOOST_TEST(holds_junk());
}

BOOST_AUTO_TEST_CASE(abort_returns_at_once_but_enters_nccl_only_after_a_poll_has_left) {
  start_stuck_operation();
  control().hold_polls = true;
  auto waiting = wait_elsewhere();
  await_held_call();
  comm->abort();
  std::this_thread::sleep_for(std::chrono::milliseconds(50)); // A chance to break the rule.
  BOOST_TEST(seen().aborts_started.load() == 0);
  control().hold_polls = false;
  BOOST_CHECK_THROW(waiting.get(), interrupted);
}

BOOST_AUTO_TEST_CASE(an_abort_that_hangs_holds_up_close_and_nothing_else) {
  start_stuck_operation();
  control().hold_abort = true;
  auto waiting = wait_elsewhere();
  comm->abort();
  await_held_call();
  BOOST_CHECK_THROW(waiting.get(), interrupted);
  auto closing = std::async(std::launch::async, [this] { comm->close(); });
  BOOST_TEST((closing.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout));
  BOOST_TEST(tensor.storage().use_count() > 1);
  control().hold_abort = false;
  closing.get();
  BOOST_TEST(seen().junk_results.load() == 1);
  BOOST_TEST(tensor.storage().use_count() == 1);
}

BOOST_AUTO_TEST_CASE(nothing_reaches_nccl_after_an_early_abort) {
  comm->abort();
  BOOST_CHECK_THROW(comm->connect(keys), interrupted);
  comm->close();
  BOOST_TEST(seen().aborts_started.load() == 0);
}

BOOST_AUTO_TEST_CASE(ranks_with_different_versions_are_told_so) {
  keys->put("nccl/version", "2.26.2");
  control().version = NCCL_VERSION(2, 28, 9);
  BOOST_CHECK_EXCEPTION(
      make_communicator({.kind = backend::nccl, .rank = 1, .size = 2})->connect(keys),
      communication_error, says("rank 1 has NCCL 2.28.9 and rank 0 has 2.26.2"));
}

BOOST_AUTO_TEST_CASE(two_ranks_on_one_gpu_are_refused) {
  thread_world world(2, backend::nccl, [](communicator_options options) {
    options.device = 0;
    return make_communicator(options);
  });
  BOOST_CHECK_EXCEPTION(world.run([](communicator&) {}), communication_error,
                        says("Duplicate GPU detected"));
}

BOOST_AUTO_TEST_CASE(an_abort_that_waits_for_a_peer_does_not_hold_up_the_next_generation) {
  thread_world world(2, backend::nccl);
  world.run([](communicator&) {});
  world.fence();
  world.member(0).close();
  BOOST_TEST(seen().live_communicators.load() == 2);
  connect_one_rank();
  world.close();
  wait_until("both aborts to end", [] { return seen().live_communicators == 0; });
}

BOOST_AUTO_TEST_CASE(all_algorithms_are_connected_before_the_memory_fills_up) {
  const auto large = at::ones({1 << 20}, card(0));
  const auto sum_in_full_memory = [&] {
    ::unsetenv("SIMULATED_GPU_BYTES");
    thread_world(1, backend::nccl).run([&](communicator& world) {
      leave_room_for(0);
      world.start_all_reduce(buffer_of(large));
      world.wait();
    });
  };
  drain_device(0);
  BOOST_CHECK_NO_THROW(sum_in_full_memory());
  ::setenv("NCCL_RUNTIME_CONNECT", "1", 1);
  BOOST_CHECK_EXCEPTION(sum_in_full_memory(), communication_error, says("unhandled cuda error"));
  ::setenv("NCCL_RUNTIME_CONNECT", "0", 1);
}

BOOST_AUTO_TEST_CASE(an_nccl_older_than_that_of_libtorch_is_refused) {
  control().version = NCCL_VERSION(2, 26, 6);
  BOOST_CHECK_EXCEPTION(prepare_module(), input_error, says("NCCL 2.26.6 is too old"));
  control().version = NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR - 1, 7);
  BOOST_CHECK_EXCEPTION(prepare_module(), input_error, says("is too old"));
  control().version = NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, 0);
  BOOST_CHECK_NO_THROW(prepare_module());
}

BOOST_AUTO_TEST_CASE(harmful_variables_are_overridden_and_the_users_choices_are_kept) {
  const auto variables_with = [&](const std::string& conf) {
    ::setenv("NCCL_CONF_FILE", faults.write("nccl.conf", conf).c_str(), 1);
    prepare_module();
    connect_one_rank();
    std::string values;
    for (const auto* name : {"NCCL_RAS_ENABLE", "NCCL_SOCKET_IFNAME"}) {
      values += std::string(std::getenv(name) != nullptr ? std::getenv(name) : "unset") + " ";
      ::unsetenv(name);
    }
    return values;
  };
  variables_with("");
  ::setenv("NCCL_COMM_BLOCKING", "1", 1);
  ::setenv("NCCL_COMM_ID", "127.0.0.1:1", 1);
  BOOST_TEST(variables_with("#NCCL_SOCKET_IFNAME=ib\n") == "0 =lo ");
  BOOST_TEST(std::getenv("NCCL_COMM_BLOCKING") == "0");
  BOOST_TEST(!std::getenv("NCCL_COMM_ID"));
  BOOST_TEST(variables_with("NCCL_RAS_ENABLE=1\nNCCL_SOCKET_IFNAME=ib") == "unset unset ");
  ::setenv("NCCL_RAS_ENABLE", "1", 1);
  ::setenv("NCCL_SOCKET_IFNAME", "ib", 1);
  BOOST_TEST(variables_with("") == "1 ib ");
}

BOOST_AUTO_TEST_SUITE_END()
