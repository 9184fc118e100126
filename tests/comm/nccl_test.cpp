// NCCL's control flow, against the double.

#include "config/errors.hpp"
#include "net/cuda/nccl_setup.hpp"
#include "tests/comm/nccl_double.hpp"
#include "tests/comm/thread_world.hpp"
#include "tests/support/processes.hpp"

#include <ATen/ops/ones.h>
#include <boost/test/unit_test.hpp>

#include <future>

using namespace troupe;
using namespace troupe::testing;
using nccl_double::control;
using nccl_double::seen;

namespace {

/// One rank on the double. Every test also checks that none of NCCL's rules was broken.
struct lone_rank {
  lone_rank() { nccl_double::reset(); }
  ~lone_rank() {
    comm->abort();
    comm->close();
    BOOST_TEST(seen().live_communicators.load() == 0);
    for (const auto& rule : nccl_double::take_violations())
      BOOST_ERROR("broken rule: " + rule);
  }

  /// Connects, and starts an operation whose kernel spins.
  void start_stuck_operation() {
    comm->connect(keys);
    control().hold_kernels = true;
    comm->start_all_reduce(tensor);
    wait_until("the kernel to spin", [] { return seen().kernels_started == 2; });
  }

  std::future<void> wait_elsewhere() const {
    return std::async(std::launch::async, [this] { comm->wait(); });
  }

  bool holds_junk() const { return tensor.eq(nccl_double::junk).all().item<bool>(); }

  std::shared_ptr<local_rendezvous> keys = std::make_shared<local_rendezvous>();
  std::shared_ptr<communicator> comm = nccl_double::make({});
  at::Tensor tensor = at::ones({64}, at::kByte);
};

auto says(const std::string& text) {
  return [=](const std::exception& error) {
    return std::string(error.what()).find(text) != std::string::npos;
  };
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
  comm->start_all_reduce(tensor);
  comm->start_broadcast(tensor, 0);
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
  comm->start_all_reduce(tensor);
  control().call_result = ncclInProgress;
  comm->start_broadcast(tensor, 0);
  BOOST_CHECK_EXCEPTION(comm->wait(), communication_error, says("all_reduce"));
  BOOST_TEST(seen().kernels_started.load() == 1);
}

BOOST_AUTO_TEST_CASE(an_asynchronous_error_ends_the_wait_and_aborts_nothing) {
  start_stuck_operation();
  control().async_error = ncclRemoteError;
  BOOST_CHECK_EXCEPTION(comm->wait(), communication_error, says("remote process exited"));
  comm->fence();
  BOOST_TEST(seen().aborts_started.load() == 0);
}

BOOST_AUTO_TEST_CASE(an_error_counts_even_if_the_kernel_has_ended) {
  comm->connect(keys);
  comm->start_all_reduce(tensor);
  nccl_double::synchronize_device();
  control().async_error = ncclRemoteError;
  BOOST_CHECK_THROW(comm->wait(), communication_error);
}

BOOST_AUTO_TEST_CASE(junk_from_a_peers_abort_is_no_success) {
  start_stuck_operation();
  // The owner is well into its wait when the fence comes, and then finds a finished kernel.
  control().hold_idle = true;
  auto waiting = wait_elsewhere();
  await_held_call();
  comm->fence();
  control().peer_aborted = true;
  nccl_double::synchronize_device();
  control().hold_idle = false;
  BOOST_CHECK_THROW(waiting.get(), interrupted);
  BOOST_TEST(holds_junk());
  BOOST_TEST(seen().aborts_started.load() == 0);
}

BOOST_AUTO_TEST_CASE(abort_frees_an_owner_stuck_in_a_cuda_synchronization) {
  start_stuck_operation();
  auto owner = std::async(std::launch::async, [this] {
    nccl_double::synchronize_device();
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
  BOOST_TEST(tensor.use_count() > 1);
  control().hold_abort = false;
  closing.get();
  BOOST_TEST(seen().junk_results.load() == 1);
  BOOST_TEST(tensor.use_count() == 1);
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
  BOOST_CHECK_EXCEPTION(nccl_double::make({.rank = 1, .size = 2})->connect(keys),
                        communication_error, says("rank 1 has NCCL 2.28.9 and rank 0 has 2.26.2"));
}

BOOST_AUTO_TEST_CASE(an_old_nccl_is_refused) {
  control().version = NCCL_VERSION(2, 25, 1);
  BOOST_CHECK_EXCEPTION(prepare_nccl(), input_error, says("NCCL 2.25.1 is too old"));
  control().version = NCCL_VERSION(2, 26, 0);
  BOOST_CHECK_NO_THROW(prepare_nccl());
}

BOOST_AUTO_TEST_CASE(harmful_variables_are_overridden_and_the_users_choices_are_kept) {
  ::setenv("NCCL_COMM_BLOCKING", "1", 1);
  ::setenv("NCCL_COMM_ID", "127.0.0.1:1", 1);
  ::unsetenv("NCCL_RAS_ENABLE");
  ::unsetenv("NCCL_SOCKET_IFNAME");
  prepare_nccl();
  choose_nccl_interface("127.0.0.1");
  BOOST_TEST(std::getenv("NCCL_COMM_BLOCKING") == "0");
  BOOST_TEST(!std::getenv("NCCL_COMM_ID"));
  BOOST_TEST(std::getenv("NCCL_RAS_ENABLE") == "0");
  BOOST_TEST(std::getenv("NCCL_SOCKET_IFNAME") == "=lo");

  ::setenv("NCCL_RAS_ENABLE", "1", 1);
  ::setenv("NCCL_SOCKET_IFNAME", "ib", 1);
  prepare_nccl();
  choose_nccl_interface("127.0.0.1");
  BOOST_TEST(std::getenv("NCCL_RAS_ENABLE") == "1");
  BOOST_TEST(std::getenv("NCCL_SOCKET_IFNAME") == "ib");
}

BOOST_AUTO_TEST_SUITE_END()
