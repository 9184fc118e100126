#include "net/comm/exposed_storage.hpp"
#include "net/comm/host_operation.hpp"
#include "tests/comm/mappings.hpp"
#include "tests/comm/thread_world.hpp"

#include <ATen/ops/zeros.h>
#include <boost/test/unit_test.hpp>

#include <optional>
#include <sys/mman.h>

namespace troupe::testing {

BOOST_AUTO_TEST_SUITE(exposure)

BOOST_AUTO_TEST_CASE(a_member_that_wakes_late_cannot_write_into_a_survivors_tensor) {
  const unique_fd memory(::memfd_create("test", MFD_CLOEXEC));
  const auto survivors = at::zeros({5000}, at::kByte);
  const auto sleepers = at::zeros({5000}, at::kByte);
  std::optional<exposed_storage> survivor(std::in_place, survivors, memory.get(), 0, 0, 2);
  const exposed_storage sleeper(sleepers, memory.get(), 0, 1, 2);
  auto* reach = sleeper.counterpart(host_bytes(sleepers), 0);
  std::fill_n(reach, 5000, std::byte{1});
  BOOST_TEST(survivors.eq(1).all().item<bool>());

  survivor.reset();
  std::fill_n(reach, 5000, std::byte{2});
  BOOST_TEST(survivors.eq(0).all().item<bool>());
}

BOOST_AUTO_TEST_CASE(a_tensor_and_its_views_are_shared_until_close_in_one_world_after_another) {
  const std::vector tensors = {at::zeros({3000}), at::zeros({3000})};
  const std::vector views = {tensors[0].slice(0, 2000), tensors[1].slice(0, 2000)};
  for (int generation = 0; generation < 2; ++generation) {
    thread_world world(2);
    world.run([&](communicator& comm) {
      comm.expose(tensors[comm.rank()]);
      comm.start_all_reduce(views[comm.rank()].fill_(1 + comm.rank()));
      comm.wait();
    });
    BOOST_TEST(is_shared_memory(views[1].const_data_ptr()));
    BOOST_TEST(tensors[1].sum().item<float>() == 3000);
    world.close();
    BOOST_TEST(!is_shared_memory(views[1].const_data_ptr()));
  }
}

BOOST_AUTO_TEST_CASE(members_that_expose_differently_get_an_error) {
  const auto check_refused = [](int64_t other_length, int64_t other_start, bool other_exposes) {
    const auto work = [=](communicator& comm) {
      const bool other = comm.rank() == 1;
      const auto whole = at::zeros({other ? other_length : 100});
      if (!other || other_exposes)
        comm.expose(whole);
      comm.start_all_reduce(whole.narrow(0, other ? other_start : 0, 50));
      comm.wait();
    };
    BOOST_CHECK_THROW(thread_world(2).run(work), collective_mismatch);
  };
  check_refused(100'000, 0, true);
  check_refused(100, 1, true);
  check_refused(100, 0, false);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
