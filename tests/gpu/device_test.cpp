// The simulated GPU must be no more forgiving than a real one.
#include "tests/gpu/simulated_gpus.hpp"
#include "tests/gpu_check/faults.hpp"

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

namespace troupe::testing {
namespace {

c10::Stream new_stream_on(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getNewStream(device);
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(simulated_device, simulated_gpus)

BOOST_AUTO_TEST_CASE(a_host_tensor_does_not_mix_with_those_of_a_device_unless_it_is_one_number) {
  const auto row = at::ones({3}, card(0));
  BOOST_CHECK_EXCEPTION(row.add(at::ones({3})), c10::Error, says("on the same device"));
  BOOST_CHECK_EXCEPTION(row.dot(at::ones({3})), c10::Error, says("on the same device"));
  BOOST_CHECK_EXCEPTION(row.dot(at::ones({3}, card(1))), c10::Error, says("on the same device"));
  BOOST_TEST(row.add(at::ones({})).sum().item<float>() == 6);
}

BOOST_AUTO_TEST_CASE(a_missing_wait_between_streams_is_caught_however_they_happen_to_run) {
  const auto row = at::ones({3}, card(0));
  c10::Event filled(gpu_type());
  filled.record(at::accelerator::getCurrentStream(0));
  const auto side = new_stream_on(card(0));
  const c10::StreamGuard on_side(side);
  BOOST_CHECK_EXCEPTION(row.sum(), std::logic_error, says("a wait between streams is missing"));
  filled.block(side);
  BOOST_TEST(row.sum().item<float>() == 3);
}

BOOST_AUTO_TEST_CASE(memory_that_is_freed_while_another_stream_uses_it_is_caught) {
  at::accelerator::emptyCache();
  auto row = at::empty({12345}, card(0));
  {
    const c10::StreamGuard on_side(new_stream_on(card(0)));
    row.zero_();
  }
  row.reset();
  BOOST_CHECK_EXCEPTION(at::ones({12345}, card(0)), std::logic_error, says("is missing"));
  drain_device(0);
}

BOOST_AUTO_TEST_CASE(a_card_has_only_so_much_memory_and_frees_its_cache_to_make_room) {
  leave_room_for(3000 << 10);
  auto first = at::empty({2000 << 10}, at::device(card(0)).dtype(at::kByte));
  BOOST_CHECK_EXCEPTION(first.new_empty({1500 << 10}), std::runtime_error, says("out of memory"));
  BOOST_TEST(!find_gpu_fault(0));
  const auto options = first.options();
  first.reset();
  BOOST_CHECK_NO_THROW(at::empty({1500 << 10}, options));
}

BOOST_AUTO_TEST_CASE(a_kernel_runs_after_its_call_has_returned_and_its_error_sticks) {
  const auto table = at::zeros({2, 2}, card(5));
  const auto index = at::ones({1}, at::device(card(5)).dtype(at::kLong));
  table.index_select(0, index).cpu();
  index.fill_(7);
  BOOST_CHECK_NO_THROW(table.index_select(0, index));
  BOOST_CHECK_EXCEPTION(drain_device(5), std::runtime_error, says("device-side assert"));
  BOOST_CHECK_EXCEPTION(table.sum(), std::runtime_error, says("device-side assert"));
  BOOST_TEST((find_gpu_fault(5).value().blame == gpu_fault::source::program));
  BOOST_TEST(!find_gpu_fault(0));
}

BOOST_AUTO_TEST_CASE(an_illegal_address_may_be_anybodys_fault_and_bad_memory_is_the_cards) {
  order("ecc-h");
  BOOST_CHECK_THROW((write_to_illegal_address(card(6)), drain_device(6)), std::runtime_error);
  BOOST_CHECK_THROW(at::ones({1}, card(7)).cpu(), std::runtime_error);
  BOOST_TEST((find_gpu_fault(6).value().blame == gpu_fault::source::unclear));
  BOOST_TEST((find_gpu_fault(7).value().blame == gpu_fault::source::hardware));
}

BOOST_AUTO_TEST_CASE(a_recording_runs_nothing_refuses_a_copy_from_the_host_and_draws_anew) {
  const c10::StreamGuard on_side(new_stream_on(card(0)));
  const auto noise = at::zeros({4}, card(0)).uniform_().zero_();
  const auto graph = make_cuda_graph();
  graph->record([&] {
    noise.uniform_();
    BOOST_CHECK_EXCEPTION(noise.copy_(at::ones({4})), std::runtime_error, says("capturing"));
  });
  BOOST_TEST(noise.sum().item<float>() == 0);
  graph->replay();
  const auto first = noise.cpu();
  graph->replay();
  BOOST_TEST((first.sum().item<float>() > 0 && !first.equal(noise.cpu())));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
