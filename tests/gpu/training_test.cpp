// The trainer's branches for a GPU, on the simulated one.
#include "model/train/optimizer.hpp"
#include "tests/gpu/simulated_gpus.hpp"
#include "tests/model/declared_loop.hpp"
#include "tests/model/oracle_job.hpp"
#include "tests/simulated_gpu/stream.hpp"

#include <torch/library.h>

namespace troupe::testing {
namespace {

struct gpu_job : simulated_gpus, oracle_job {
  crew on_gpus(int size) const {
    crew team(*this, 0, backend::nccl);
    for (int rank = 0; rank < size; ++rank)
      team.members.push_back(make_trainer(size, rank));
    return team;
  }
};

/// The most waits for the device that any member's host has had in one of its later steps.
template <class Member>
int64_t most_waits_in_a_step(const crew_of<Member>& team) {
  std::vector<int64_t> most(team.members.size());
  team.run([&](Member& member, communicator& world) {
    for (int done = 0; done < 8; ++done) {
      const auto before = gpu::host_waits();
      member.step(world, {});
      if (done > 4) // A loop compares the members' states after 1, 2, 4, 8 steps and so on.
        most[world.rank()] = std::max(most[world.rank()], gpu::host_waits() - before);
    }
  });
  return std::ranges::max(most);
}

std::vector<int64_t> updated_sizes;

void note_updated_sizes(const c10::OperatorHandle& /*called*/, torch::jit::Stack* stack) {
  for (const auto& tensor : stack->front().toTensorVector())
    updated_sizes.push_back(tensor.numel());
  stack->clear();
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(gpu_training, gpu_job)

BOOST_AUTO_TEST_CASE(any_number_of_gpus_gives_the_result_of_a_plain_loop) {
  for (const auto* change : {"job.exact=false", "optimizer.clip=0.5", "job.micro-batch=3",
                             "optimizer.name=sgd", "job.exact=true"}) {
    const plain_loop oracle(set(change).job(), train);
    for (const int size : {1, 3})
      check_matches(oracle, on_gpus(size), 2e-5);
  }
}

BOOST_AUTO_TEST_CASE(the_host_waits_for_its_gpu_once_in_a_step) {
  for (const auto* change : {"job.exact=false", "optimizer.clip=0.5", "job.micro-batch=3",
                             "job.wire=bfloat16", "job.model=normed"}) {
    set(change);
    BOOST_TEST(most_waits_in_a_step(on_gpus(2)) == 1, change);
  }
}

BOOST_AUTO_TEST_CASE(so_it_does_in_a_declared_loop_which_matches_the_cpu) {
  const declared_job job;
  loop_crew team(job, 0, backend::nccl);
  for (int rank = 0; rank < 2; ++rank)
    team.members.push_back(job.make_trainer(2, rank));
  BOOST_TEST(most_waits_in_a_step(team) == 1);
  const loop_crew alone(job, 1);
  alone.train(8);
  BOOST_TEST(largest_difference(read_safetensors(team[1].export_model()),
                                read_safetensors(alone[0].export_model())) < 1e-4);
}

BOOST_AUTO_TEST_CASE(a_planted_host_tensor_in_a_step_is_caught) {
  const scoped_probe plant([](const batch&, torch::nn::Module&, model_output& output) {
    output.loss = (output.logits * at::ones({toy_images::classes})).mean();
  });
  BOOST_TEST(crew(*this, 2).train(1).size() == 1U);
  BOOST_CHECK_EXCEPTION(on_gpus(2).train(1), c10::Error, says("on the same device"));
}

BOOST_AUTO_TEST_CASE(a_planted_missing_wait_for_the_gradients_is_caught) {
  const auto team = on_gpus(1);
  const auto step_without_waits = [&](trainer& member, communicator& world) {
    member.step(world, {});
    order("drop-waits");
    member.step(world, {});
  };
  BOOST_CHECK_EXCEPTION(team.run(step_without_waits), std::logic_error,
                        says("a wait between streams is missing: a collective"));
  BOOST_TEST(fired("drop-waits"));
}

BOOST_AUTO_TEST_CASE(gpus_that_round_the_norm_differently_still_hold_the_same_bits) {
  order("other-model-b");
  set("optimizer.clip=0.01");
  const auto team = on_gpus(2);
  team.train();
  BOOST_TEST(fired("other-model-b"));
  BOOST_TEST((team[0].export_state() == team[1].export_state()));
}

BOOST_AUTO_TEST_CASE(exact_mode_refuses_an_operator_that_has_no_deterministic_kernel) {
  const scoped_probe pool([](const batch&, torch::nn::Module&, model_output& output) {
    output.loss = at::adaptive_avg_pool2d(output.logits.unsqueeze(0), {2, 2}).mean();
  });
  BOOST_TEST(on_gpus(1).train(1).size() == 1U);
  set("job.exact=true");
  BOOST_CHECK_EXCEPTION(on_gpus(1).train(1), c10::Error, says("adaptive_avg_pool2d_backward"));
}

BOOST_AUTO_TEST_CASE(a_new_generation_connects_although_the_last_has_filled_the_cache) {
  const auto team = on_gpus(1);
  leave_room_for(8 * nccl_double::algorithm_bytes);
  team.run([](trainer& member, communicator& world) { member.step(world, {}); });
  // What a step has left in the cache when its generation ends.
  at::empty({15 * nccl_double::algorithm_bytes / 2}, at::device(card(0)).dtype(at::kByte));
  team[0].park();
  BOOST_TEST(team.train(3).size() == 2U);
}

BOOST_AUTO_TEST_CASE(a_plain_pass_after_a_recording_needs_no_room_beside_that) {
  constexpr int64_t activation_bytes = 16 << 20;
  const scoped_probe swell([](const batch& samples, torch::nn::Module&, model_output&) {
    samples.inputs.new_zeros({activation_bytes + samples.inputs.size(0) * 1024}, at::kByte);
  });
  set("job.cuda-graph=true");
  leave_room_for(activation_bytes * 3 / 2);
  // On this thread, whose current stream the trainer has chosen.
  const auto member = make_trainer(1, 0);
  const thread_world alone(1, backend::nccl);
  auto& world = alone.member(0);
  world.connect(alone.keys());
  member->sync(world, {});
  while (member->has_next_step(world, {}))
    member->step(world, {});
  BOOST_TEST(member->evaluate(world, {}, [] {}).has_value());
}

BOOST_AUTO_TEST_CASE(no_tensor_of_a_fused_update_has_more_elements_than_32_bits_count) {
  auto spy = MAKE_TORCH_LIBRARY_IMPL(aten, Meta);
  spy.impl("_fused_sgd_", torch::CppFunction::makeFromBoxedFunction<note_updated_sizes>());
  constexpr int64_t half = int64_t{1} << 30;
  torch::nn::Module huge;
  huge.register_parameter("weight", at::empty({2 * half + 16}, at::kMeta));
  const optimizer_settings sgd{.name = optimizer_kind::sgd};
  training_state state(huge, sgd, at::kMeta);
  apply_update(state, {state.groups()[0].values}, {.used = {true}}, sgd, 1);
  BOOST_TEST(updated_sizes == (std::vector<int64_t>{half, half, 16}));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
