#include "base/memory.hpp"
#include "model/tensors/runtime.hpp"
#include "model/tensors/tracing.hpp"
#include "model/train/pass_replayer.hpp"
#include "tests/comm/mappings.hpp"
#include "tests/model/crew.hpp"
#include "tests/model/oracle_job.hpp"
#include "tests/model/watched_communicator.hpp"

#include <torch/nn/modules/linear.h>

namespace troupe::testing {
namespace {

constexpr int64_t shortcut_width = 96;

/// Three large layers: one with a bias on rows, one without on sequences, and one that is used
/// twice.
model make_deep(const model_context& /*context*/) {
  using torch::nn::Linear;
  auto module = std::make_shared<torch::nn::Module>();
  const auto add = [&](const char* name, int64_t from, int64_t to, bool bias) {
    return module->register_module(name, Linear(torch::nn::LinearOptions(from, to).bias(bias)));
  };
  auto first = add("first", toy_images::features, shortcut_width, true);
  auto rows = add("rows", shortcut_width, shortcut_width, true);
  auto sequences = add("sequences", shortcut_width, shortcut_width, false);
  auto twice = add("twice", shortcut_width, shortcut_width, true);
  auto last = add("last", shortcut_width, toy_images::classes, true);
  const auto forward = [=](const batch& samples) -> model_output {
    auto states = rows->forward(first->forward(samples.inputs.flatten(1)).tanh()).tanh();
    states = sequences->forward(states.unsqueeze(1)).squeeze(1) + states;
    const auto logits = last->forward(twice->forward(twice->forward(states).tanh()) + states);
    return {at::cross_entropy_loss(logits, samples.targets), logits};
  };
  return {.module = module, .forward = forward, .classes = toy_images::classes};
}

struct deep_job : oracle_job {
  deep_job() {
    [[maybe_unused]] static const bool once = (register_model("deep", make_deep), true);
    set({"job.model=deep", "optimizer.name=sgd", "optimizer.lr=0.1"});
  }

  /// How often a step of one worker runs that operator.
  int64_t calls_of(std::string_view name) const {
    std::vector<trace_span> spans;
    crew(*this, 1).run([&](trainer& member, communicator& world) {
      spans = trace_of("step", [&] { member.step(world, {}); });
    });
    return std::ranges::count(spans, name, &trace_span::name);
  }

  file_bytes state_on(const std::vector<int>& node_starts, int size) const {
    const crew team(*this, size);
    thread_world world(size, backend::tcp, [&](communicator_options options) {
      options.node_starts = node_starts;
      return make_communicator(options);
    });
    team.run(world, [](trainer& member, communicator& comm) {
      while (member.has_next_step(comm, {}))
        member.step(comm, {});
    });
    return team.final_state();
  }
};

/// Replays by calling the code again, which reads the recorded tensors as the kernels would.
class graph_double final : public device_graph {
public:
  explicit graph_double(std::function<void()>& kernels) : kernels_(kernels) {}

  void record(const std::function<void()>& work) override { work(); }
  void replay() override { kernels_(); }

private:
  std::function<void()>& kernels_;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(fast_paths, deep_job)

BOOST_AUTO_TEST_CASE(a_large_weight_that_is_used_once_gets_its_gradient_in_place) {
  BOOST_TEST(calls_of("aten::addmm_") == 2);
  check_matches(2e-6);
  set("job.micro-batch=3");
  check_matches(2e-6);
}

BOOST_AUTO_TEST_CASE(a_users_hook_on_such_a_weight_still_sees_and_changes_its_gradient) {
  const auto before = read_safetensors(make_trainer()->export_model());
  register_model("hooked", [](const model_context& context) {
    auto built = make_deep(context);
    built.module->named_parameters()["rows.weight"].register_hook(
        [](const at::Tensor& gradient) { return gradient * 0; });
    return built;
  });
  set("job.model=hooked");
  BOOST_TEST(calls_of("aten::addmm_") == 1);
  const crew team(*this, 2);
  team.train(5);
  const auto after = read_safetensors(team[0].export_model());
  BOOST_TEST((after.at("rows.weight") == before.at("rows.weight")));
  BOOST_TEST((after.at("sequences.weight") != before.at("sequences.weight")));
}

BOOST_AUTO_TEST_CASE(a_node_sums_gradients_where_they_lie_in_every_generation) {
  for (const auto* exact : {"job.exact=false", "job.exact=true"}) {
    const crew team(set(exact), 2);
    for (int generation = 0; generation < 2; ++generation) {
      std::vector<bool> shared;
      thread_world world(2, backend::shared_memory, watched_communicator::factory([](auto) {}));
      team.run(world, [&](trainer& member, communicator& comm) {
        member.step(comm, {});
        if (comm.rank() == 0)
          for (const auto* address : dynamic_cast<watched_communicator&>(comm).reduced_addresses)
            shared.push_back(is_shared_memory(address));
      });
      BOOST_REQUIRE(!shared.empty());
      BOOST_TEST(shared.back());
    }
  }
}

BOOST_AUTO_TEST_CASE(bfloat16_products_stay_near_float32_and_keep_float32_weights) {
  const plain_loop oracle(job(), train);
  const crew team(set("job.precision=bfloat16"), 2);
  team.train();
  const auto gap = largest_difference(read_safetensors(team[0].export_model()), oracle.weights());
  BOOST_TEST(gap > 1e-5);
  BOOST_TEST(gap < 0.01);
}

BOOST_AUTO_TEST_CASE(bfloat16_on_the_wire_keeps_ranks_equal_and_leaves_shared_memory_alone) {
  const plain_loop oracle(job(), train);
  set("job.wire=bfloat16");
  check_matches(oracle, crew(*this, 3), 2e-6);
  const crew team(*this, 3, backend::tcp);
  BOOST_TEST(std::abs(team.train().front().loss - oracle.losses().front()) < 1e-6);
  const auto gap = largest_difference(read_safetensors(team[0].export_model()), oracle.weights());
  BOOST_TEST(gap > 1e-5);
  BOOST_TEST(gap < 0.01);
  BOOST_TEST((team[0].export_state() == team[2].export_state()));
}

BOOST_AUTO_TEST_CASE(exact_mode_gives_the_same_bits_however_ranks_share_nodes) {
  set({"job.exact=true", "job.shards=4", "job.steps=12"});
  const auto alone = state_on({}, 1);
  BOOST_TEST((state_on({0, 2}, 4) == alone));
  BOOST_TEST((state_on({0, 1}, 4) == alone));
  BOOST_TEST((state_on({0, 2}, 3) == alone));
}

BOOST_AUTO_TEST_CASE(over_tcp_a_steps_samples_are_loaded_during_the_step_before) {
  std::vector<std::vector<std::string>> phases(2);
  crew(*this, 2, backend::tcp).run([&](trainer& member, communicator& world) {
    member.step(world, {});
    for (const auto& span : trace_of("step", [&] { member.step(world, {}); }))
      if (span.name == "data" || span.name == "forward" || span.name == "update")
        phases[world.rank()].push_back(span.name);
  });
  const std::vector<std::string> expected = {"forward", "data", "update"};
  BOOST_TEST(phases[0] == expected, boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(a_steady_pass_is_recorded_once_and_replayed_on_each_new_batch) {
  using enum pass_replayer::outcome;
  std::function<void()> kernels;
  std::vector<int64_t> sums;
  pass_replayer replayer([&] { return std::make_unique<graph_double>(kernels); });
  const auto run = [&](int64_t rows, int64_t value, double weight = 1) {
    const batch samples{.tensors = {{"inputs", at::full({rows}, value, at::kLong)}}};
    return replayer.run(samples, weight, [&](const batch& recorded) {
      kernels = [&sums, inputs = recorded.inputs] { sums.push_back(inputs.sum().item<int64_t>()); };
    });
  };
  for (int pass = 0; pass < 3; ++pass)
    BOOST_TEST((run(4, 0) == declined));
  BOOST_TEST((run(4, 1) == recorded));
  BOOST_TEST((run(4, 2) == replayed));
  BOOST_TEST((run(3, 9) == declined));
  BOOST_TEST((run(4, 3) == replayed));
  for (int pass = 0; pass < 3; ++pass)
    BOOST_TEST((run(4, 9, 0.5) == declined));
  BOOST_TEST((run(4, 4, 0.5) == recorded));
  BOOST_TEST(sums == std::vector<int64_t>({4, 8, 12, 16}), boost::test_tools::per_element());
}

// The heap would keep them, unlike one large layer's, after they have moved into the flat weights.
BOOST_AUTO_TEST_CASE(the_first_weights_of_many_small_layers_are_given_back) {
  static constexpr int64_t width = 512;
  static constexpr int64_t depth = 96;
  register_model("many-layered", [](const auto&) {
    const auto root = std::make_shared<torch::nn::Module>();
    std::vector<torch::nn::Linear> layers;
    layers.reserve(depth);
    for (int64_t index = 0; index < depth; ++index)
      layers.emplace_back(
          root->register_module(c10::str("fc", index), torch::nn::Linear(width, width)));
    const auto forward = [layers](const batch& samples) mutable {
      auto hidden = at::ones({samples.inputs.size(0), width});
      for (auto& layer : layers)
        hidden = layer(hidden);
      return model_output{hidden.mean()};
    };
    return model{.module = root, .forward = forward};
  });
  release_free_memory(at::kCPU);
  const auto before = anonymous_memory();
  const crew alone(toy_job().set("job.model=many-layered"), 1);
  alone.train(1);
  BOOST_TEST((anonymous_memory() - before) / (depth * width * width) < 18);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
