// What people ordinarily write with libtorch gives the result of one process, or is refused.
#include "tests/model/duel_job.hpp"
#include "troupe/dataset.hpp"

#include <torch/data/datasets/base.h>
#include <torch/data/datasets/map.h>
#include <torch/data/transforms/lambda.h>
#include <torch/data/transforms/stack.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim.h>

namespace troupe::testing {
namespace {

std::function<void(loop&)> own_function;
std::function<model()> own_factory;

struct idiom_job : duel_job {
  idiom_job() {
    static std::once_flag once;
    std::call_once(once, [] {
      register_loop("idiom", [](loop& job) { own_function(job); });
      register_model("handed-over", [](const model_context&) { return own_factory(); });
    });
    set({"job.model=idiom", "job.steps=8", "job.batch=4"});
  }

  struct scalar_model {
    torch::nn::Module module;
    at::Tensor w = module.register_parameter("w", at::zeros({}, at::kDouble));
    torch::optim::SGD optimizer{{w}, 1.0};

    /// Its gradient is -1, and no two workers have the same value.
    at::Tensor loss(step& now) const { return now.rank() + 1 - w; }
  };

  static void use(const std::function<at::Tensor(step&, scalar_model&)>& body) {
    own_function = [body](loop& job) {
      scalar_model own;
      job.wrap(own.module);
      job.keep("optimizer", own.optimizer);
      job.run([&](step& now) { return body(now, own); });
    };
  }

  /// After an abort in step 3, a replacement, and a checkpoint that three workers resume.
  double w_after_a_history() {
    loop_crew team(*this, 2);
    team.train(3);
    team.members[0] = make_trainer();
    team.train(5);
    const loop_crew resumed(*this, 3);
    resumed[1].import_state(team[0].export_state());
    resumed.train();
    return read_safetensors(resumed[2].export_model()).at("w")[0];
  }

  void check_fails(const std::string& words, int size = 2) {
    const auto has_words = [&](const training_error& error) {
      BOOST_TEST(std::string(error.what()).find(words) != std::string::npos, error.what());
      return true;
    };
    const loop_crew team(*this, size);
    const auto to_the_end = [](learner& member, communicator& comm) {
      finish_loop(member, comm);
      member.evaluate(comm, {}, [] {});
    };
    BOOST_CHECK_EXCEPTION(team.run(to_the_end), training_error, has_words);
  }

  /// A line whose pass goes through `more` too.
  void hand_over(const std::function<at::Tensor(const batch&, torch::nn::LinearImpl&)>& more,
                 const indexed_source& rows = from_tensors({{"inputs", at::ones({12, 1})}})) {
    set("job.model=handed-over");
    own_factory = [=] {
      const auto line = std::make_shared<torch::nn::LinearImpl>(1, 1);
      const auto forward = [=](const batch& samples) {
        const auto rest = more(samples, *line);
        return model_output{line->forward(samples.inputs).square().mean() + rest};
      };
      return model{.module = line, .forward = forward, .train = rows};
    };
  }

  static at::Tensor nothing(const batch& /*samples*/, torch::nn::LinearImpl& /*line*/) {
    return at::zeros({});
  }
};

struct numbers : torch::data::datasets::Dataset<numbers> {
  torch::data::Example<> get(size_t index) override {
    off_thread += std::this_thread::get_id() == forward_thread ? 0 : 1;
    return {at::full({1}, static_cast<double>(index)), at::zeros({})};
  }
  std::optional<size_t> size() const override { return 10; }

  static inline std::atomic<int> off_thread = 0;
  static inline std::atomic<std::thread::id> forward_thread;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(idioms, idiom_job)

BOOST_AUTO_TEST_CASE(gradients_that_add_up_over_steps_outlive_their_workers) {
  for (const bool averages_each : {true, false}) {
    use([=](step& now, scalar_model& own) {
      auto loss = own.loss(now);
      (loss * (now.size() == 2 ? 2 * now.rank() : 1)).backward();
      const bool updates = now.number() % 4 == 3;
      if (averages_each || updates)
        now.average_gradients();
      if (updates) {
        own.optimizer.step();
        own.optimizer.zero_grad();
      }
      return loss;
    });
    BOOST_TEST(w_after_a_history() == 8, boost::test_tools::tolerance(1e-12));
  }
}

BOOST_AUTO_TEST_CASE(a_gradient_that_an_update_has_used_is_not_saved) {
  use([](step& now, scalar_model& own) {
    own.optimizer.zero_grad();
    own.loss(now).backward();
    now.average_gradients();
    own.optimizer.step();
    return at::Tensor();
  });
  const loop_crew team(*this, 2);
  BOOST_TEST(!read_safetensors(team.final_state()).contains("gradient.0"));
}

BOOST_AUTO_TEST_CASE(a_kept_scheduler_goes_on_and_another_is_refused) {
  for (const bool keeps : {true, false}) {
    own_function = [=](loop& job) {
      scalar_model own;
      torch::optim::StepLR scheduler(own.optimizer, 2, 0.5);
      job.wrap(own.module);
      job.keep("optimizer", own.optimizer);
      if (keeps)
        job.keep("scheduler", scheduler);
      job.run([&](step& now) { return own.loss(now); },
              [&](step&) {
                own.optimizer.step();
                scheduler.step();
              });
    };
    if (keeps)
      BOOST_TEST(w_after_a_history() == 3 + 1 + 0.5 + 0.125, boost::test_tools::tolerance(1e-12));
    else
      check_fails("loop.keep(\"scheduler\"");
  }
}

BOOST_AUTO_TEST_CASE(a_frozen_parameter_stays_frozen) {
  use([](step& now, scalar_model& own) {
    own.optimizer.zero_grad();
    if (now.number() == 2)
      own.w.requires_grad_(false);
    if (own.w.requires_grad()) {
      own.loss(now).backward();
      now.average_gradients();
    }
    own.optimizer.step();
    return at::Tensor();
  });
  BOOST_TEST(w_after_a_history() == 2);

  hand_over([](const batch& samples, torch::nn::LinearImpl& line) {
    if (samples.step == 2)
      line.bias.requires_grad_(false);
    return at::zeros({});
  });
  const auto undisturbed = read_safetensors(loop_crew(*this, 1).final_state()).at("model.bias");
  loop_crew team(*this, 1);
  team.train(4);
  team.members.push_back(make_trainer());
  team.train(6);
  const loop_crew resumed(*this, 1);
  resumed[0].import_state(team[1].export_state());
  BOOST_TEST(read_safetensors(resumed.final_state()).at("model.bias") == undisturbed);
}

BOOST_AUTO_TEST_CASE(a_loop_that_would_give_a_wrong_result_fails) {
  use([](step& now, scalar_model& own) {
    own.loss(now).backward();
    now.average_gradients();
    now.count_samples(3);
    return at::Tensor();
  });
  check_fails("count_samples comes after");

  use([](step& now, scalar_model& own) {
    if (now.number() == 6)
      own.optimizer.param_groups()[0].options().set_lr(now.rank());
    return at::Tensor();
  });
  check_fails("learning rates differ in step 7");

  use([](step&, scalar_model& own) { return (own.w + 1).square(); });
  check_fails("they do the work of one");

  const torch::nn::Linear unregistered(1, 1);
  use([&](step& now, scalar_model& own) { return own.loss(now) + unregistered->bias.sum(); });
  check_fails("would not be trained or saved");

  own_function = [](loop& job) {
    int64_t total = 0;
    job.keep("total", total);
    job.stop_when([&] { return total >= 70; });
    job.run([&](step& now) {
      total += 10 + (now.number() == 6 ? now.rank() : 0);
      return at::Tensor();
    });
  };
  check_fails("\"total\" differs");
}

BOOST_AUTO_TEST_CASE(a_model_that_would_give_a_wrong_result_fails) {
  hand_over([](const batch&, torch::nn::LinearImpl& line) {
    line.bias.sum().backward();
    return at::zeros({});
  });
  check_fails("has called backward", 1);

  const torch::nn::Linear unregistered(1, 1);
  hand_over([&](const batch&, torch::nn::LinearImpl&) { return unregistered->bias.sum(); });
  check_fails("register_module", 1);

  hand_over([](const batch&, torch::nn::LinearImpl&) { return at::ones({}).requires_grad_() * 2; });
  BOOST_TEST(loop_crew(*this, 1).train().size() == 8U, "an input may need a gradient");
}

BOOST_AUTO_TEST_CASE(a_source_with_other_samples_is_refused) {
  hand_over(nothing, from_tensors({{"inputs", at::arange(40.0).view({40, 1})}}));
  const loop_crew team(*this, 1);
  team.train(3);
  hand_over(nothing, from_tensors({{"inputs", at::arange(40.0).flip(0).view({40, 1})}}));
  const auto other = make_trainer();
  BOOST_TEST(other->identity() != team[0].identity());
  check_refused([&] { other->import_state(team[0].export_state()); },
                {"some samples of the train"});
}

BOOST_AUTO_TEST_CASE(a_data_set_is_loaded_ahead_with_the_same_result) {
  for (const bool draws : {false, true}) {
    const torch::data::transforms::Lambda<torch::data::Example<>> shift([=](auto example) {
      example.data = example.data / 10 + (draws ? at::rand({1}) : at::ones({1}));
      return example;
    });
    const auto note_thread = [](const batch& samples, torch::nn::LinearImpl&) {
      numbers::forward_thread = std::this_thread::get_id();
      if (samples.step == 0)
        numbers::off_thread = 0;
      return at::zeros({});
    };
    hand_over(note_thread, from_dataset(numbers().map(shift), 0));
    const auto plain = loop_crew(*this, 1).final_state();
    BOOST_TEST(numbers::off_thread == 0);
    hand_over(note_thread,
              from_dataset(numbers().map(shift).map(torch::data::transforms::Stack())));
    BOOST_TEST((loop_crew(*this, 1).final_state() == plain));
    BOOST_TEST(numbers::off_thread >= 20);
  }
}

BOOST_AUTO_TEST_CASE(a_loop_with_batch_norm_gets_no_lone_sample_and_knows_its_job) {
  std::atomic<int64_t> seen = 0;
  own_function = [&](loop& job) {
    torch::nn::BatchNorm1d norm(1);
    job.wrap(*norm);
    job.use_source(from_dataset(numbers()));
    if (job.total_steps() != 4 || job.batch_size() != 3)
      throw std::logic_error("the loop is told of another job");
    job.run([&](step& now) {
      const auto samples = now.load();
      seen += samples.tensors.empty() ? 0 : samples.inputs.sum().item<int64_t>();
      return samples.tensors.empty() ? at::Tensor() : norm(samples.inputs).sum();
    });
  };
  settings = {parse_override("job.model=idiom"), parse_override("job.batch=3")};
  BOOST_TEST(loop_crew(*this, 3).train().size() == 4U);
  BOOST_TEST(seen == 45);
}

BOOST_AUTO_TEST_CASE(a_saved_model_loads_into_a_module) {
  set({"job.model=duel", "job.steps=20", "job.batch=11"});
  const loop_crew team(*this, 1);
  team.train();
  const auto file = dir.write("model.safetensors", std::string(team[0].export_model()));
  torch::nn::Linear critic(3, 1);
  load_model(*critic, file, "critic");
  BOOST_TEST(critic->bias.item<double>() == plain_duel("adam", 20, 11).at("critic.bias")[0],
             boost::test_tools::tolerance(1e-6));
  check_refused([&] { load_model(*critic, file); }, {"does not fit"});
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
