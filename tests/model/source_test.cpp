#include "tests/model/crew.hpp"
#include "tests/model/tensor_values.hpp"

#include <ATen/ATen.h>
#include <torch/nn/modules/linear.h>

namespace troupe::testing {
namespace {

/// Gives the next "regression" that is built its sources.
std::function<void(model&)> give_sources;

/// A float64 line through "x" and "y", whose errors are weighted by "trust".
model make_regression(const model_context& /*context*/) {
  const auto line = std::make_shared<torch::nn::LinearImpl>(2, 1);
  line->to(at::kDouble);
  model built{line, [line](const batch& rows) -> model_output {
                const auto errors = line->forward(rows["x"]).squeeze(1) - rows["y"];
                return {(errors.square() * rows["trust"]).mean()};
              }};
  give_sources(built);
  return built;
}

tensor_map points_at(const at::Tensor& indices) {
  const auto place = indices.to(at::kDouble);
  const auto x = at::stack({place.sin(), (3 * place).cos()}, -1);
  return {{"x", x}, {"y", 2 * x.select(-1, 0) - x.select(-1, 1) + 0.5}, {"trust", 1 + place % 2}};
}

tensor_map random_point(uint64_t /*seed*/, int64_t /*step*/, int64_t /*index*/) {
  return points_at(at::randint(1000, {}));
}

} // namespace

struct regression_job : toy_job {
  regression_job() {
    static std::once_flag once;
    std::call_once(once, [] { register_model("regression", make_regression); });
    with_files = false;
    settings = {parse_override("job.model=regression"), parse_override("job.batch=16"),
                parse_override("optimizer.lr=0.1")};
  }

  static void use(const source& train, const source& test = {}) {
    give_sources = [=](model& built) {
      built.train = train;
      built.test = test;
    };
  }
};

BOOST_FIXTURE_TEST_SUITE(sources, regression_job)

BOOST_AUTO_TEST_CASE(a_data_set_of_named_float64_tensors_is_learnt_alike_by_one_and_three_workers) {
  use(from_tensors(points_at(at::arange(50))), from_tensors(points_at(at::arange(50, 70))));
  set("job.epochs=60");
  const crew one(*this, 1);
  const crew three(*this, 3);
  BOOST_TEST(one.train().size() == 240U);
  three.train();
  BOOST_TEST(weights_apart(one[0], three[0]) < 1e-9);
  BOOST_TEST(largest_difference(read_safetensors(three[0].export_model()),
                                {{"weight", {2, -1}}, {"bias", {0.5}}}) < 0.05);
  BOOST_TEST(three.evaluate()->loss < 0.01);
  BOOST_TEST(!three.evaluate()->accuracy);
}

BOOST_AUTO_TEST_CASE(a_random_function_gives_the_same_bits_on_any_number_of_workers) {
  use(function_source{random_point}, function_source{random_point, 9});
  set({"job.steps=20", "job.exact=true", "job.shards=4"});
  const crew one(*this, 1);
  const crew three(*this, 3);
  const auto steps = one.train();
  BOOST_TEST(steps.back().loss < steps.front().loss / 2);
  BOOST_TEST((three.final_state() == one[0].export_state()));
  BOOST_TEST(one.evaluate()->loss == three.evaluate()->loss);
}

BOOST_AUTO_TEST_CASE(streams_are_weighted_by_their_samples_and_the_job_ends_with_the_last) {
  // Each step has ten samples: none from rank 0, three from rank 1 while it lasts, and the rest.
  use(stream_source{[](const stream_request& ask) -> std::optional<tensor_map> {
    const auto split = ask.world_size == 3 && ask.step < 4 ? 3 : 0;
    if (ask.step == 9 || (ask.rank == 1 && split == 0))
      return std::nullopt;
    if (ask.rank == 0 && ask.world_size == 3)
      return tensor_map();
    const auto first = 10 * ask.step;
    return points_at(ask.rank == 1 ? at::arange(first, first + split)
                                   : at::arange(first + split, first + 10));
  }});
  set({"job.micro-batch=2", "optimizer.name=sgd"});
  const crew one(*this, 1);
  const crew three(*this, 3);
  BOOST_TEST(three[0].total_steps() == endless_steps);
  const auto alone = one.train();
  const auto together = three.train();
  BOOST_TEST_REQUIRE(together.size() == 9U);
  BOOST_TEST(together[0].samples == 10);
  BOOST_TEST(std::abs(together[0].loss - alone[0].loss) < 1e-12);
  BOOST_TEST(weights_apart(one[0], three[0]) < 1e-12);
}

BOOST_AUTO_TEST_CASE(a_step_waits_for_samples_and_an_interrupted_one_keeps_those_that_it_took) {
  int64_t calls = 0;
  int64_t given = 0;
  thread_world doomed(1);
  use(stream_source{[&](const stream_request&) -> std::optional<tensor_map> {
    if (++calls % 3 != 0)
      return tensor_map();
    if (++given == 3)
      doomed.fence();
    return points_at(at::arange(given));
  }});
  const crew team(set("job.steps=5"), 1);
  const auto train_on = [](trainer& member, communicator& comm) {
    while (member.has_next_step(comm, {}))
      member.step(comm, {});
  };
  BOOST_CHECK_THROW(team.run(doomed, train_on), interrupted);
  BOOST_TEST(team[0].held_step().value() == 2);
  BOOST_TEST(team.train().at(0).samples == 3);
  BOOST_TEST(given == 5);
}

BOOST_AUTO_TEST_CASE(a_source_that_does_not_fit_the_job_is_refused_with_the_cause) {
  const stream_source stream{[](const stream_request&) { return tensor_map(); }};
  const auto refused = [&](const std::string& words) {
    check_refused([&] { make_trainer(); }, {words});
  };
  use({});
  refused("set data.train");
  use(function_source{random_point});
  refused("set job.steps to a number, or to endless");
  use(indexed_source{0, points_at});
  refused("no samples");
  use(stream, stream);
  refused("test source cannot be a stream");
  use(stream);
  set("optimizer.schedule=cosine");
  refused("cosine needs the job's length");
  set("job.exact=true");
  refused("which a stream cannot give");
}

BOOST_AUTO_TEST_CASE(samples_of_the_wrong_form_fail_the_step_with_the_tensors_name) {
  set("job.steps=endless");
  const auto fails = [&](const source& train, const std::string& words) {
    use(train);
    check_refused<std::exception>([&] { crew(*this, 1).train(1); }, {words});
  };
  fails(indexed_source{20, [](const at::Tensor&) { return points_at(at::arange(3)); }},
        "3 samples for 16 indices");
  fails(from_tensors({{"x", at::ones({20, 2}, at::kDouble)}}), R"(no tensor "y"; it has "x")");
  fails(function_source{[](uint64_t, int64_t, int64_t index) {
          return tensor_map{{"x", at::ones({index + 1})}};
        }},
        R"(sample 1 the shape [2] for "x")");
  fails(function_source{[](uint64_t, int64_t, int64_t index) {
          return tensor_map{{index == 0 ? "x" : "y", at::ones({1})}};
        }},
        "every sample needs the same ones");
  fails(stream_source{[](const stream_request&) {
          return tensor_map{{"x", at::ones({2})}, {"y", at::ones({3})}};
        }},
        R"(2 rows of "x", but 3 of "y")");
}

BOOST_AUTO_TEST_CASE(ranks_with_different_parameters_name_the_rank_and_the_parameter) {
  int built_so_far = 0;
  give_sources = [&](model& built) {
    built.train = from_tensors(points_at(at::arange(50)));
    if (++built_so_far == 3)
      built.module->register_parameter("extra", at::ones({4}));
  };
  const crew team(*this, 3);
  check_refused([&] { team.train(); }, {"extra is trainable F32 [4] on rank 2, but missing"});
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
