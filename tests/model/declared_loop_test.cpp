#include "tests/model/declared_loop.hpp"

#include "base/errors.hpp"
#include "tests/model/watched_communicator.hpp"

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(declared_loops, declared_job)

BOOST_AUTO_TEST_CASE(aborts_and_newcomers_leave_the_result_of_the_undeclared_loop_on_one_worker) {
  const loop_crew plain(with("model.declare=no"), 1);
  const auto wanted = plain.train();
  for (const auto kind : cpu_backends) {
    loop_crew team(with("model.declare=yes"), 3, kind);
    std::atomic<int> updates = 0;
    in_update = [&](step&, parts&) { ++updates; };
    for (const int64_t fatal : {0, 5}) {
      thread_world world(3, kind);
      in_forward = [&](step& now, parts&) {
        if (now.number() == fatal && now.rank() == 1)
          world.abort();
      };
      BOOST_CHECK_THROW(team.run(world, finish_loop), interrupted);
      BOOST_TEST(team[1].held_step().value() == fatal);
      team.members[0] = make_trainer();
    }
    in_forward = nullptr;
    const auto steps = team.train();
    BOOST_TEST(updates <= 3 * 12);
    BOOST_TEST(steps.back().samples == wanted.back().samples);
    BOOST_TEST(steps.back().loss == wanted.back().loss, boost::test_tools::tolerance(1e-4));
    BOOST_TEST(largest_difference(read_safetensors(team[0].export_model()),
                                  read_safetensors(plain[0].export_model())) < 1e-4);
  }
}

BOOST_AUTO_TEST_CASE(its_gradients_leave_during_backward) {
  const loop_crew team(*this, 2, backend::tcp);
  static thread_local int started = 0;
  std::atomic<int> early = 0;
  in_forward = [&](step& now, parts& own) {
    started = 0;
    if (now.number() == 0)
      own.first->weight.register_hook([&](const at::Tensor&) { early += started; });
  };
  thread_world world(2, backend::tcp, watched_communicator::factory([](std::string_view moment) {
                       started += moment == "all_reduce" ? 1 : 0;
                     }));
  team.run(world, [](learner& member, communicator& comm) { member.step(comm, {}); });
  BOOST_TEST(early > 0);
}

BOOST_AUTO_TEST_CASE(its_optimizers_state_is_not_copied) {
  for (const auto* declares : {"no", "yes"}) {
    const loop_crew alone(with(std::string("model.declare=") + declares), 1);
    alone.train(2);
    // What was not copied cannot be put back.
    at::Tensor moments;
    thread_world world(1);
    in_forward = [&](step&, parts& own) {
      auto& state = *own.optimizer->state().begin()->second;
      moments = static_cast<torch::optim::AdamWParamState&>(state).exp_avg().fill_(7);
      world.abort();
    };
    BOOST_CHECK_THROW(alone.run(world, finish_loop), interrupted);
    BOOST_TEST(moments.eq(7).all().item<bool>() == (declares[0] == 'y'));
    in_forward = nullptr;
  }
}

BOOST_AUTO_TEST_CASE(a_step_that_is_not_finite_gets_no_update) {
  in_forward = [](step& now, parts& own) {
    if (now.number() == 0)
      own.first->weight.register_hook(
          [&own](const at::Tensor& gradient) { return own.passes == 3 ? gradient / 0 : gradient; });
  };
  int updates = 0;
  in_update = [&](step&, parts&) { ++updates; };
  const auto steps = loop_crew(*this, 1).train(3);
  BOOST_TEST(steps[2].skipped);
  BOOST_TEST(updates == 2);
}

BOOST_AUTO_TEST_CASE(a_broken_declaration_throws_and_says_how) {
  const auto check = [&](probe& where, const char* words, const probe& sin) {
    where = sin;
    BOOST_CHECK_EXCEPTION(loop_crew(*this, 2).train(), training_error, [&](const auto& error) {
      return std::string_view(error.what()).find(words) != std::string_view::npos;
    });
    where = nullptr;
  };
  check(in_forward, "forward calls backward",
        [](step&, parts& own) { own.first->bias.sum().backward(); });
  check(in_forward, "changes a parameter",
        [](step&, parts& own) { own.first->bias.detach().add_(1); });
  check(in_forward, "or a learning rate",
        [](step&, parts& own) { own.optimizer->param_groups()[0].options().set_lr(1); });
  check(in_forward, "calls average_gradients", [](step& now, parts&) { now.average_gradients(); });
  check(in_update, "update calls barrier", [](step& now, parts&) { now.barrier(); });
  check(in_update, "differs between the workers",
        [](step& now, parts& own) { own.first->bias.detach().add_(now.rank()); });
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
