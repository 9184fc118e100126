// What a loop's step can do, each in a small loop of its own.
#include "tests/model/duel_job.hpp"

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim.h>

namespace troupe::testing {

struct small_loop_job : duel_job {
  small_loop_job() {
    static std::once_flag once;
    std::call_once(once, [] { register_loop("small", [](loop& job) { function(job); }); });
    set({"job.model=small", "job.steps=6"});
  }

  /// What the workers that are made next will run.
  static inline std::function<void(loop&)> function;
};

BOOST_FIXTURE_TEST_SUITE(loop_steps, small_loop_job)

BOOST_AUTO_TEST_CASE(lbfgs_survives_an_abort_inside_its_closure_and_reaches_a_newcomer) {
  thread_world doomed(2);
  bool armed = false;
  function = [&](loop& job) {
    torch::nn::Linear line(4, 1);
    line->to(at::kDouble);
    job.wrap(*line);
    torch::optim::LBFGS optimizer(line->parameters(), torch::optim::LBFGSOptions(0.3).max_iter(3));
    job.keep("optimizer", optimizer);
    const auto points = at::arange(48, at::kDouble).square().sin().view({12, 4});
    job.run([&](step& now) {
      const auto inputs = points.chunk(now.size())[now.rank()];
      int passes = 0;
      return optimizer.step([&] {
        if (now.number() == 2 && now.rank() == 1 && ++passes == 2 && std::exchange(armed, false))
          doomed.abort();
        optimizer.zero_grad();
        auto loss = (line(inputs) - inputs.sum(1, true).cos()).cosh().mean();
        loss.backward();
        now.average_gradients();
        now.all_reduce(loss, reduce_op::mean);
        return loss;
      });
    });
  };
  const loop_crew alone(with("job.steps=4"), 1);
  alone.run(finish_loop);
  loop_crew team(*this, 2);
  armed = true;
  BOOST_CHECK_THROW(team.run(doomed, finish_loop), interrupted);
  BOOST_TEST(team[1].held_step().value() == 2);
  team.members[0] = make_trainer();
  team.run(finish_loop);
  for (int rank = 0; rank < 2; ++rank)
    BOOST_TEST(largest_difference(read_safetensors(team[rank].export_model()),
                                  read_safetensors(alone[0].export_model())) < 1e-10);
}

BOOST_AUTO_TEST_CASE(gradients_and_losses_are_weighted_by_the_counts_that_the_workers_give) {
  function = [](loop& job) {
    auto used = at::zeros({1}, job.device()).requires_grad_();
    auto unused = at::ones({1}).requires_grad_();
    torch::optim::SGD optimizer({used, unused}, torch::optim::SGDOptions(0).weight_decay(1));
    job.keep("used", used);
    job.keep("unused", unused);
    job.keep("optimizer", optimizer);
    job.run([&](step& now) {
      // Counts of 0, 1 and 3. The mean over no samples is not a number.
      now.count_samples(now.rank() * (now.rank() + 1) / 2);
      auto loss = ((used + 1) * (now.rank() == 0 ? NAN : 4.0 * now.rank())).sum();
      loss.backward();
      now.average_gradients();
      optimizer.param_groups()[0].options().set_lr(now.learning_rate());
      optimizer.step();
      return loss;
    });
  };
  set({"optimizer.lr=1", "optimizer.warmup-steps=4"});
  const loop_crew team(*this, 3);
  const auto first = team.train(1).at(0);
  BOOST_TEST(first.loss == 7);
  BOOST_TEST(first.samples == 4);
  const auto saved = read_safetensors(team[0].export_state());
  BOOST_TEST(saved.at("state.used").at(0) == -7.0 / 4);
  BOOST_TEST(saved.at("state.unused").at(0) == 1);
}

BOOST_AUTO_TEST_CASE(buffers_stay_level_and_a_step_that_is_not_finite_on_one_rank_is_undone) {
  function = [](loop& job) {
    torch::nn::BatchNorm1d norm(2);
    torch::optim::Adam optimizer(norm->parameters(), 0.1);
    double total = 0;
    job.wrap(*norm);
    job.keep("optimizer", optimizer);
    job.keep("total", total);
    job.run([&](step& now) {
      total += 0.5;
      optimizer.zero_grad();
      auto loss = (norm(at::rand({4, 2}) + 10 * now.rank()) - 1).square().mean();
      (loss * (now.number() == 3 && now.rank() == 1 ? NAN : 1)).backward();
      now.average_gradients();
      optimizer.step();
      return loss;
    });
  };
  const loop_crew team(*this, 2);
  team.train(3);
  const auto before = read_safetensors(team[1].export_state());
  BOOST_TEST(before.at("model.running_mean").at(0) > 0);
  BOOST_TEST(before.at("model.running_mean").at(0) < 1);
  BOOST_TEST(team.train(4).at(0).skipped);
  BOOST_TEST(largest_difference(read_safetensors(team[1].export_state()), before) == 0);
  BOOST_TEST(!team.train().back().skipped);
  BOOST_TEST(read_safetensors(team[1].export_state()).at("state.total").at(0) == 2.5);
}

BOOST_AUTO_TEST_CASE(a_newcomers_tensor_is_written_in_place_only_if_the_steps_did_so) {
  std::vector<at::Tensor> tables;
  function = [&](loop& job) {
    const auto table = tables.emplace_back(at::arange(10));
    auto pointer = table[0];
    auto counter = table[9];
    job.keep("pointer", pointer);
    job.keep("counter", counter);
    job.run([&](step& now) {
      counter += pointer;
      pointer = table[now.number() + 1];
      return at::Tensor();
    });
  };
  loop_crew team(*this, 1);
  team.train(3);
  team.members.push_back(make_trainer());
  team.train();
  BOOST_TEST(tables[0][9].item<int64_t>() == 9 + 15);
  BOOST_TEST(tables[1].equal(tables[0]));
}

BOOST_AUTO_TEST_CASE(a_replay_buffer_is_undone_with_its_step_and_left_alone_by_a_sync) {
  std::vector<at::Tensor> buffers;
  thread_world doomed(2);
  bool armed = true;
  function = [&](loop& job) {
    auto buffer = buffers.emplace_back(at::zeros({6}, at::kLong));
    const auto owner = std::ssize(buffers);
    job.keep("buffer", buffer, kept_as::own);
    job.run([&](step& now) {
      buffer[now.number()] += owner;
      if (now.number() == 2 && now.rank() == 1 && std::exchange(armed, false))
        doomed.abort();
      return at::Tensor();
    });
  };
  loop_crew team(*this, 2);
  BOOST_CHECK_THROW(team.run(doomed, finish_loop), interrupted);
  team.members[0] = make_trainer();
  team.train();
  BOOST_TEST(buffers[1].equal(at::full({6}, 2)));
  BOOST_TEST(buffers[2].equal(at::tensor({0, 0, 3, 3, 3, 3}, at::kLong)));
}

BOOST_AUTO_TEST_CASE(a_function_that_misuses_its_loop_is_told_so) {
  function = [](loop&) {};
  check_refused([&] { make_trainer(); }, {"returned without running"});
  const auto fails = [&](const std::function<at::Tensor(step&)>& body, const std::string& words) {
    function = [&](loop& job) { job.run(body); };
    check_refused<std::exception>([&] { loop_crew(*this, 1).train(); }, {words});
  };
  fails([](step& now) { return now.samples(); }, "call loop.use_samples");
  fails([](step&) { return at::ones({2}); }, "one number as its loss");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
