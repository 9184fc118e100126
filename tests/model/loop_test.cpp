#include "tests/model/duel_job.hpp"
#include "tests/model/heap.hpp"
#include "tests/model/watched_communicator.hpp"

#include <torch/nn/modules/linear.h>
#include <torch/optim.h>

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(own_loop, duel_job)

BOOST_AUTO_TEST_CASE(any_number_of_workers_matches_one_plain_process) {
  for (const auto& [size, kind] :
       {std::pair(1, backend::shared_memory), {3, backend::shared_memory}, {2, backend::tcp}}) {
    const loop_crew team(*this, size, kind);
    const auto steps = team.train();
    BOOST_TEST(steps.size() == 20U);
    BOOST_TEST(steps[0].samples == 11);
    BOOST_TEST(steps[4].samples == 1);
    check_matches(team[size - 1]);
  }
}

BOOST_AUTO_TEST_CASE(every_kind_of_optimizer_survives_an_abort_a_newcomer_and_a_checkpoint) {
  for (const std::string optimizer : {"adam", "adamw", "rmsprop", "adagrad", "derived"}) {
    loop_crew team(with("model.optimizer=" + optimizer), 2);
    // In step 0 the optimizer has just made its state, which must go again.
    for (const int64_t fatal : {0, 7}) {
      thread_world world(2);
      duel_probe().between_updates = [&](step& now) {
        if (now.number() == fatal && now.rank() == 1)
          world.abort();
      };
      BOOST_CHECK_THROW(team.run(world, finish_loop), interrupted);
      BOOST_TEST(team[1].held_step().value() == fatal);
      team.members[0] = make_trainer();
    }
    duel_probe() = {};
    const loop_crew resumed(*this, 3);
    resumed[2].import_state(team[1].export_state());
    team.run(finish_loop);
    resumed.run(finish_loop);
    check_matches(team[0], optimizer);
    check_matches(resumed[0], optimizer);
  }
}

BOOST_AUTO_TEST_CASE(an_abort_at_each_moment_of_the_exchanges_loses_and_repeats_nothing) {
  const loop_crew team(*this, 3);
  int aborts = 0;
  for (int fatal = 1; team.plan().step < 20; ++fatal) {
    std::atomic<int> moments = 0;
    std::optional<thread_world> world;
    world.emplace(3, backend::shared_memory, watched_communicator::factory([&](std::string_view) {
                    if (++moments == fatal)
                      world->abort();
                  }));
    try {
      team.run(*world, finish_loop);
    } catch (const interrupted&) {
      ++aborts;
    }
  }
  BOOST_TEST(aborts > 30);
  team.train();
  for (int rank = 0; rank < 3; ++rank)
    check_matches(team[rank]);
}

BOOST_AUTO_TEST_CASE(own_state_is_neither_sent_nor_saved_and_each_generation_calls_the_hook_once) {
  std::array<std::vector<int64_t>, 3> seen;
  duel_probe().regrouped = [&](step& now, int64_t own_steps) {
    seen.at(now.rank()).push_back(own_steps);
  };
  loop_crew team(*this, 2);
  team.train(5);
  team.members.push_back(make_trainer());
  team.train(8);
  team[2].import_state(team[0].export_state());
  team.train(9);
  BOOST_TEST(seen[0] == (std::vector<int64_t>{0, 5, 8}));
  BOOST_TEST(seen[2] == (std::vector<int64_t>{0, 3}));
  const auto saved = read_safetensors(team[0].export_state());
  BOOST_TEST(saved.at("state.updates").at(0) == 9);
  BOOST_TEST(!saved.contains("state.own-steps"));
}

BOOST_AUTO_TEST_CASE(two_hundred_restores_leave_memory_flat_and_the_next_steps_unchanged) {
  for (const std::string optimizer : {"adam", "derived"}) {
    const loop_crew team(with("model.optimizer=" + optimizer), 1);
    team.train(9);
    const auto saved = team[0].export_state();
    const auto restore = [&](int times) {
      for (int round = 0; round < times; ++round)
        team[0].import_state(saved);
      return allocated_bytes();
    };
    team.train(15);
    const auto before = restore(10);
    BOOST_TEST(restore(200) - before < 10 * std::ssize(saved), optimizer);
    team.train();
    check_matches(team[0], optimizer);
  }
}

// Each folder holds the state of "duel" after 7 steps, as a release has written it.
BOOST_AUTO_TEST_CASE(a_stored_state_of_every_format_trains_on) {
  for (const std::string version : {"1", "2"}) {
    const loop_crew team(*this, 1);
    team[0].import_state(
        read_file(TROUPE_SOURCE_DIR "/tests/formats/loop-" + version + "/state.safetensors"));
    BOOST_TEST(team.train().size() == 13U);
    check_matches(team[0]);
  }
}

BOOST_AUTO_TEST_CASE(custom_state_and_a_stop_condition_reach_a_newcomer) {
  std::array<std::vector<double>, 2> histories;
  size_t made = 0;
  duel_probe().before_run = [&](loop& job) {
    auto& history = histories.at(made++);
    const auto save = [&history] { return tensor_map{{"all", at::tensor(history)}}; };
    const auto load = [&history](const tensor_map& saved) {
      const auto* first = saved.at("all").const_data_ptr<double>();
      history.assign(first, first + saved.at("all").numel());
    };
    job.keep("history", {save, load}, kept_as::replicated);
    job.stop_when([&history] { return history.size() == 6; });
  };
  duel_probe().between_updates = [&](step& now) { histories.at(now.rank()).push_back(now.size()); };
  loop_crew team(*this, 1);
  team.train(4);
  team.members.push_back(make_trainer());
  BOOST_TEST(team.train().size() == 2U);
  BOOST_TEST(histories[1] == (std::vector<double>{1, 1, 1, 1, 2, 2}));
}

BOOST_AUTO_TEST_CASE(run_returns_only_to_those_that_saw_the_end_and_its_hook_changes_nothing) {
  std::atomic<int> returns = 0;
  duel_probe().after_run = [&] { ++returns; };
  loop_crew team(*this, 3);
  team.train();
  team.members.pop_back();
  BOOST_TEST(returns == 0);
  BOOST_TEST(team.evaluate()->loss == 20);
  BOOST_TEST(team.evaluate()->loss == 20);
  team.members.clear();
  BOOST_TEST(returns == 2);
}

BOOST_AUTO_TEST_CASE(collectives_combine_and_gather_any_layout_and_type) {
  std::array<std::vector<at::Tensor>, 3> results;
  duel_probe().regrouped = [&](step& now, int64_t) {
    auto& own = results.at(now.rank());
    for (const auto how : {reduce_op::sum, reduce_op::mean, reduce_op::max, reduce_op::min}) {
      own.push_back(at::full({2, 3}, now.rank() + 1.0).t());
      now.all_reduce(own.back(), how);
    }
    own.push_back(at::full({1}, now.rank() + 4, at::kByte));
    now.all_reduce(own.back(), reduce_op::min);
    own.push_back(at::full({1}, now.rank() == 2, at::kBool));
    now.broadcast(own.back(), 2);
    own.push_back(at::cat(now.all_gather(at::full({now.rank(), 2}, now.rank()))));
  };
  loop_crew(*this, 3).train(1);
  for (const auto& own : results) {
    std::vector<double> sums;
    std::ranges::transform(own, std::back_inserter(sums),
                           [](const at::Tensor& tensor) { return tensor.sum().item<double>(); });
    BOOST_TEST(sums == (std::vector<double>{36, 12, 18, 6, 4, 1, 10}));
  }
}

BOOST_AUTO_TEST_CASE(ranks_that_drift_are_stopped_with_the_name_of_what_differs) {
  const loop_crew team(with("model.average=no"), 2);
  check_refused<std::exception>([&] { team.train(); }, {"\"critic\" differs", "average_gradients"});
}

BOOST_AUTO_TEST_CASE(ranks_with_different_parameters_name_the_rank_and_the_parameter) {
  std::vector<torch::nn::Linear> heads;
  duel_probe().before_run = [&](loop& job) {
    job.wrap(*heads.emplace_back(2, 3 + std::ssize(heads)), "head");
  };
  const loop_crew team(*this, 2);
  check_refused([&] { team.train(); }, {"head.weight", "[4, 2] on rank 1", "[3, 2] on rank 0"});
}

BOOST_AUTO_TEST_CASE(a_loop_that_cannot_be_kept_says_why) {
  torch::nn::Linear stray(2, 2);
  torch::optim::SGD optimizer(stray->parameters(), 0.1);
  int64_t number = 0;
  const std::vector<std::pair<std::function<void(loop&)>, std::string>> misdeeds = {
      {[&](loop& job) { job.keep("stray", optimizer); }, "wrap its module"},
      {[&](loop& job) { job.keep("updates", number); }, "two things are kept as \"updates\""},
      {[&](loop& job) { job.keep("a.b", number); }, "no dot"},
      {[&](loop& job) { job.wrap(*stray, "actor"); }, "\"actor.weight\"; give each module"},
      {[&](loop& job) { job.use_samples(0); }, "no samples"}};
  for (const auto& [misdeed, words] : misdeeds) {
    duel_probe().before_run = misdeed;
    check_refused([&] { make_trainer(); }, {words});
  }
  duel_probe() = {};
  for (const std::string change : {"job.exact=true", "optimizer.clip=1", "model.hiden=1"}) {
    duel_job other;
    other.set(change);
    check_refused([&] { other.make_trainer(); }, {change.substr(change.find('.') + 1, 4)});
  }
  const loop_crew team(with("model.optimizer=forgetful"), 1);
  check_refused([&] { team.train(); }, {"\"critic-optimizer\" has state but saves none"});
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
