#include "net/comm/shared_block.hpp"
#include "net/tensor/tensor_buffer.hpp"
#include "tests/comm/mappings.hpp"
#include "tests/comm/thread_world.hpp"

#include <ATen/ops/zeros.h>
#include <boost/test/unit_test.hpp>

#include <optional>
#include <sys/mman.h>
#include <sys/stat.h>

namespace troupe::testing {

BOOST_AUTO_TEST_SUITE(exposure)

BOOST_AUTO_TEST_CASE(a_member_that_wakes_late_cannot_write_into_a_survivors_tensor) {
  const unique_fd memory(::memfd_create("test", MFD_CLOEXEC));
  std::optional<shared_block> survivor(std::in_place, 5000, memory.get(), 0, 0, 2);
  const auto kept = survivor->lend();
  shared_block sleeper(5000, memory.get(), 0, 1, 2);
  std::array<std::byte*, 2> reach{};
  BOOST_TEST_REQUIRE(sleeper.find(sleeper.lend().get(), reach).has_value());
  std::fill_n(reach[0], 5000, std::byte{1});
  BOOST_TEST(std::count(kept.get(), kept.get() + 5000, std::byte{1}) == 5000);

  survivor.reset();
  std::fill_n(reach[0], 5000, std::byte{2});
  BOOST_TEST(std::count(kept.get(), kept.get() + 5000, std::byte{0}) == 5000);
}

BOOST_AUTO_TEST_CASE(a_block_that_is_dropped_frees_its_pages_and_no_others) {
  constexpr size_t bytes = 4 << 20;
  const unique_fd memory(::memfd_create("test", MFD_CLOEXEC));
  shared_block first(bytes, memory.get(), 0, 0, 2);
  shared_block second(bytes, memory.get(), 0, 1, 2);
  const auto kept = second.lend();
  std::fill_n(kept.get(), bytes, std::byte{1});
  std::fill_n(first.lend().get(), bytes, std::byte{2});
  struct stat facts{};
  ::fstat(memory.get(), &facts);
  BOOST_TEST(facts.st_blocks * 512 == bytes);
  BOOST_TEST((first.is_unused() && !second.is_unused()));
  BOOST_TEST(std::count(kept.get(), kept.get() + bytes, std::byte{1}) == bytes);
}

BOOST_AUTO_TEST_CASE(a_tensor_and_its_views_are_shared_until_close_in_one_world_after_another) {
  const std::vector tensors = {at::zeros({3000}), at::zeros({3000})};
  const std::vector views = {tensors[0].slice(0, 2000), tensors[1].slice(0, 2000)};
  for (int generation = 0; generation < 2; ++generation) {
    thread_world world(2);
    world.run([&](communicator& comm) {
      expose(comm, tensors[comm.rank()]);
      comm.start_all_reduce(buffer_of(views[comm.rank()].fill_(1 + comm.rank())));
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
        expose(comm, whole);
      comm.start_all_reduce(buffer_of(whole.narrow(0, other ? other_start : 0, 50)));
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
