#include "tests/model/oracle_job.hpp"
#include "tests/model/watched_communicator.hpp"

#include <set>

namespace troupe::testing {

struct watched_job : oracle_job {
  /// The operations of rank 0's first step, with "backward" where its backward pass ends.
  std::vector<std::string> trace_step(backend kind) const {
    std::vector<std::string> trace;
    thread_local bool tracing = false;
    const auto note = [&](std::string_view moment) {
      if (tracing)
        trace.emplace_back(moment);
    };
    const scoped_probe probe([&](const batch&, torch::nn::Module& module, model_output&) {
      module.named_parameters()["fc1.weight"].register_hook(
          [&](const at::Tensor&) { note("backward"); });
    });
    thread_world world(2, kind, watched_communicator::factory(note));
    crew(*this, 2).run(world, [](trainer& member, communicator& comm) {
      tracing = comm.rank() == 0;
      member.step(comm, {});
    });
    return trace;
  }
};

BOOST_FIXTURE_TEST_SUITE(training, watched_job)

BOOST_AUTO_TEST_CASE(the_mlp_matches_a_plain_loop_with_sgd) {
  set({"job.model=mlp", "model.hidden=32", "optimizer.name=sgd", "optimizer.lr=0.2"});
  check_matches(2e-6);
}

BOOST_AUTO_TEST_CASE(the_mlp_matches_a_plain_loop_with_adamw) {
  set({"job.model=mlp", "model.hidden=32"});
  check_matches();
}

BOOST_AUTO_TEST_CASE(unused_frozen_and_tied_parameters_match_with_adamw) {
  set({"optimizer.weight-decay=0.1", "optimizer.beta1=0.8", "optimizer.beta2=0.95"});
  check_matches();
}

BOOST_AUTO_TEST_CASE(unused_frozen_and_tied_parameters_match_with_momentum_and_decay) {
  set({"optimizer.name=sgd", "optimizer.momentum=0.9", "optimizer.weight-decay=0.05"});
  check_matches(2e-6);
}

BOOST_AUTO_TEST_CASE(float64_with_clipping_warm_up_cosine_and_micro_batches_matches_closely) {
  set({"model.type=float64", "optimizer.clip=0.8", "optimizer.schedule=cosine",
       "optimizer.warmup-steps=7", "optimizer.min-lr=0.001", "job.micro-batch=3"});
  check_matches(1e-11);
}

BOOST_AUTO_TEST_CASE(a_parameter_that_only_some_ranks_or_micro_batches_use_matches) {
  set({"job.model=routed", "job.micro-batch=3", "job.shuffle=false", "optimizer.clip=0.5"});
  check_matches();
}

BOOST_AUTO_TEST_CASE(more_ranks_than_samples_match) {
  set("job.batch=3");
  train = toy_images(10);
  check_matches();
}

BOOST_AUTO_TEST_CASE(parameters_of_two_types_match) {
  set("job.model=mixed");
  check_matches();
}

BOOST_AUTO_TEST_CASE(exact_mode_matches_too) {
  set({"job.exact=true", "job.shards=7", "job.micro-batch=2", "optimizer.clip=0.8"});
  check_matches();
}

BOOST_AUTO_TEST_CASE(a_sparse_gradient_trains_as_a_dense_one_does) {
  set({"job.model=mixed", "job.micro-batch=4"});
  const plain_loop oracle(job(), train);
  check_matches(oracle, crew(set("model.sparse=1"), 2), 2e-5);
  check_matches(oracle, crew(set("job.exact=true"), 2), 2e-5);
}

BOOST_AUTO_TEST_CASE(a_bfloat16_model_learns) {
  set({"job.model=halved", "job.steps=200"});
  for (const auto* mode : {"job.exact=false", "job.exact=true"})
    BOOST_TEST(crew(set(mode), 2).train().back().loss < 1);
}

BOOST_AUTO_TEST_CASE(epochs_end_with_a_short_batch) {
  std::erase_if(settings, [](const setting& given) { return given.key == "job.steps"; });
  const auto steps = crew(set("job.epochs=2"), 2).train();
  BOOST_REQUIRE(steps.size() == 14U);
  BOOST_TEST(steps[6].samples == 5);
  BOOST_TEST(steps[7].samples == 16);
  BOOST_TEST(steps[13].step == 14);
}

BOOST_AUTO_TEST_CASE(a_step_on_shared_memory_is_one_collective) {
  const std::vector<std::string> expected = {"backward", "all_reduce", "finished"};
  BOOST_TEST(trace_step(backend::shared_memory) == expected, boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(over_tcp_buckets_leave_while_backward_still_runs) {
  set("job.model=mixed");
  const auto trace = trace_step(backend::tcp);
  BOOST_TEST(trace.front() == "all_reduce");
  BOOST_TEST(std::ranges::count(trace, "backward") == 1);
}

BOOST_AUTO_TEST_CASE(shrinking_does_not_enlarge_a_forward_pass) {
  crew team(*this, 4);
  team.members.resize(1);
  int64_t largest = 0;
  const scoped_probe probe([&](const batch& samples, torch::nn::Module&, model_output&) {
    largest = std::max(largest, samples.inputs.size(0));
  });
  team.train(8);
  team.evaluate();
  BOOST_TEST(largest == 4);
}

BOOST_AUTO_TEST_CASE(every_rank_micro_batch_and_step_has_random_numbers_of_its_own) {
  std::set<double> drawn;
  const scoped_probe probe([&](const batch&, torch::nn::Module&, model_output&) {
    drawn.insert(at::rand({}, at::kDouble).item<double>());
  });
  crew(set("job.micro-batch=2"), 4).train(3);
  BOOST_TEST(drawn.size() == 3U * 8);
}

BOOST_AUTO_TEST_CASE(the_seed_alone_decides_the_initial_weights) {
  const auto first = make_trainer()->export_model();
  BOOST_TEST((make_trainer()->export_model() == first));
  BOOST_TEST((set("job.seed=1").make_trainer()->export_model() != first));
}

BOOST_AUTO_TEST_CASE(buffers_are_equal_on_all_ranks_and_idle_ranks_do_not_dilute_them) {
  set({"job.model=normed", "job.batch=1"});
  const crew alone(*this, 1);
  alone.train();
  const auto expected = read_safetensors(alone[0].export_model());
  BOOST_TEST(expected.at("norm.num_batches_tracked")[0] == 50);
  BOOST_TEST(expected.at("norm.running_mean")[0] != 0);
  BOOST_TEST(expected.at("floor")[0] == 0.1);
  for (const auto kind : cpu_backends) {
    const crew team(*this, 3, kind);
    team.train();
    BOOST_TEST(largest_difference(read_safetensors(team[2].export_model()), expected) == 0);
  }
}

BOOST_AUTO_TEST_CASE(evaluation_on_any_number_of_ranks_matches_a_plain_loop) {
  const auto [loss, accuracy] = plain_loop(job(), train).score(test);
  for (const int size : {1, 3, 5}) {
    const crew team(*this, size);
    team.train();
    const auto scored = team.evaluate().value();
    BOOST_TEST(std::abs(scored.loss - loss) < 1e-5);
    BOOST_TEST(std::abs(scored.accuracy.value() - accuracy) < 1e-12);
  }
  test = toy_images(0);
  BOOST_TEST(!crew(*this, 2).evaluate().has_value());
}

BOOST_AUTO_TEST_CASE(evaluating_midway_changes_nothing) {
  set("job.model=normed");
  for (const auto* mode : {"model.fixed-norm=0", "model.fixed-norm=1"}) {
    const crew team(set(mode), 2);
    team.train(20);
    BOOST_TEST(team.evaluate()->loss == team.evaluate()->loss);
    BOOST_TEST((team.final_state() == crew(*this, 2).final_state()));
  }
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
