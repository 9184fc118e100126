#include "tests/model/crew.hpp"
#include "tests/model/tensor_values.hpp"

#include <ATen/ATen.h>
#include <torch/nn/module.h>

namespace troupe::testing {
namespace {

using spoiler = std::function<void(model_output&)>;

void spoil_loss(model_output& output) {
  output.loss = output.loss + std::numeric_limits<double>::infinity();
}

spoiler scale_gradient(double factor) {
  return [factor](model_output& output) {
    output.logits.register_hook([factor](const at::Tensor& gradient) { return gradient * factor; });
  };
}

/// Spoils step 3 on rank 1 alone, and expects that step, and no other, to change nothing.
void check_skips(const crew& team, const spoiler& spoil) {
  const scoped_probe probe([&](const batch& samples, torch::nn::Module&, model_output& output) {
    if (samples.step == 3 && samples.rank == 1)
      spoil(output);
  });
  team.train(3);
  const auto before = read_safetensors(team[0].export_state());
  const auto skipped = team.train(4).at(0);
  BOOST_TEST(skipped.skipped);
  BOOST_TEST(skipped.step == 4);
  BOOST_TEST(largest_difference(read_safetensors(team[0].export_state()), before) == 0);
  BOOST_TEST(std::ranges::none_of(team.train(10), &step_result::skipped));
}

void check_fails(const toy_job& job, const model_probe& misdeed, const std::string& words) {
  const scoped_probe probe(misdeed);
  const crew team(job, 1);
  check_refused<std::exception>(
      [&] {
        team.train(2);
        team.evaluate();
      },
      {words});
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(bad_models, toy_job)

BOOST_AUTO_TEST_CASE(a_loss_or_gradient_that_is_not_finite_is_never_applied) {
  set("job.model=normed");
  for (const auto* mode : {"job.exact=false", "job.exact=true"}) {
    for (const auto kind : cpu_backends) {
      check_skips(crew(set(mode), 3, kind), spoil_loss);
      check_skips(crew(*this, 3, kind), scale_gradient(std::nan("")));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_gradient_too_large_for_exact_mode_is_never_applied) {
  check_skips(crew(set("job.exact=true"), 2), scale_gradient(1e9));
  check_skips(crew(set("job.shards=2"), 2), scale_gradient(1e9));
}

BOOST_AUTO_TEST_CASE(skipped_steps_in_a_row_fail_the_job_even_if_every_worker_is_replaced) {
  const scoped_probe probe([&](const batch& samples, torch::nn::Module&, model_output& output) {
    if (samples.step != 3)
      spoil_loss(output);
  });
  crew team(set("job.max-skipped=4"), 1);
  team.train(6);
  team.members.push_back(make_trainer());
  team.train(7);
  team.members.erase(team.members.begin());
  check_refused<std::runtime_error>([&] { team.train(); }, {"not finite for 4 steps in a row"});
  BOOST_TEST(team[0].held_step().value() == 8);
}

BOOST_AUTO_TEST_CASE(an_exception_in_backward_reaches_the_caller_and_harms_no_later_step) {
  const crew team(set("job.model=normed"), 2, backend::tcp);
  {
    const scoped_probe probe([](const batch& samples, torch::nn::Module&, model_output& output) {
      if (samples.step == 4 && samples.rank == 1)
        output.logits.register_hook([](const at::Tensor&) { throw std::range_error("planted"); });
    });
    check_refused<std::range_error>([&] { team.train(); }, {"planted"});
  }
  BOOST_TEST((team.final_state() == crew(*this, 2, backend::tcp).final_state()));
}

BOOST_AUTO_TEST_CASE(a_model_that_would_make_ranks_drift_is_stopped_with_the_tensors_name) {
  const auto parameter = [](torch::nn::Module& module, const char* name) {
    return module.named_parameters()[name];
  };
  check_fails(
      *this, [&](auto&, auto& module, auto&) { parameter(module, "never.bias").detach().add_(1); },
      "changed its parameter never.bias");
  check_fails(
      *this,
      [&](auto&, auto& module, auto&) { parameter(module, "frozen.weight").requires_grad_(); },
      "unfroze its parameter frozen.weight");
  check_fails(
      set("job.model=normed"),
      [](auto&, auto& module, auto&) { module.named_buffers()["mask"].set_data(at::ones({9})); },
      "shape or type of its buffer mask");
}

BOOST_AUTO_TEST_CASE(a_buffer_that_the_model_replaces_is_still_made_equal) {
  const scoped_probe probe([](const batch& samples, torch::nn::Module& module, model_output&) {
    const auto floor = module.named_buffers()["floor"];
    floor.set_data(floor + 1 + samples.rank);
  });
  const crew team(set("job.model=normed"), 2);
  team.train(3);
  BOOST_TEST(read_safetensors(team[1].export_model()).at("floor")[0] == 0.1 + 1 + 1 + 1);
}

BOOST_AUTO_TEST_CASE(outputs_of_the_wrong_shape_are_refused) {
  check_fails(
      *this, [](auto&, auto&, auto& output) { output.loss = output.logits; }, "one real number");
  check_fails(*this, [](auto&, auto&, auto& output) { output.logits.reset(); }, "[samples, 10]");
}

BOOST_AUTO_TEST_CASE(a_job_that_cannot_be_built_says_why) {
  const auto check_bad = [](std::initializer_list<std::string> changes, const std::string& words) {
    check_refused([&] { toy_job().set(changes).make_trainer(); }, {words});
  };
  check_bad({"job.model=mpl"}, "did you mean \"mlp\"?");
  check_bad({"job.model=mlp", "model.hiden=3"}, "did you mean \"hidden\"?");
  check_bad({"job.model=mlp", "model.classes=5"}, "train-labels: sample ");
  check_bad({"job.model=untrainable"}, "nothing to train");
  check_bad({"job.model=aliased"}, "two tensors on one memory");
  BOOST_CHECK_THROW(register_model("mlp", {}), std::invalid_argument);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
