#include "tests/model/crew.hpp"
#include "tests/model/watched_communicator.hpp"

#include <map>
#include <random>

namespace troupe::testing {
namespace {

/// Aborts generations at chosen moments: in forward, in backward, and around each collective.
class saboteur {
public:
  /// Trains `team` until the job ends, or its ranks have got past the next kind of moment `spared`
  /// times and one reaches it again.
  void run(const crew& team, int spared) {
    countdown_ = spared;
    thread_world world(team.size(), team.kind,
                       watched_communicator::factory([&](auto name) { pass(name, world); }));
    const scoped_probe probe([&](const batch&, torch::nn::Module&, model_output& output) {
      pass("forward", world);
      output.logits.register_hook([&](const at::Tensor&) { pass("backward", world); });
    });
    try {
      team.run(world, [](trainer& member, communicator& comm) {
        while (member.held_step() < member.total_steps())
          member.step(comm, {});
      });
    } catch (const interrupted&) {
      BOOST_TEST(countdown_ < 0);
      ++aborts_;
    }
  }

  size_t aborts() const { return aborts_; }

private:
  void pass(std::string_view moment, thread_world& world) {
    constexpr std::array kinds = {"forward", "backward", "all_reduce", "broadcast", "finished"};
    if (moment == kinds.at(aborts_ % kinds.size()) && countdown_-- == 0)
      world.abort();
  }

  std::atomic<int> countdown_ = 0;
  size_t aborts_ = 0;
};

/// Trains a job to its end through aborts at random moments, with `change` between generations.
file_bytes train_through_aborts(crew& team, const std::function<void(std::mt19937&)>& change) {
  std::mt19937 random(17);
  saboteur faults;
  while (team.plan().step < team[0].total_steps()) {
    faults.run(team, static_cast<int>(random() % 12));
    std::map<int64_t, file_bytes> states;
    for (const auto& member : team.members) {
      if (const auto step = member->held_step()) {
        const auto state = member->export_state();
        BOOST_REQUIRE((states.emplace(*step, state).first->second == state));
      }
    }
    change(random);
  }
  BOOST_TEST(faults.aborts() >= 20U);
  return team.final_state();
}

/// Replaces a random member, unless it is the source, with a new one.
void replace_one(crew& team, const toy_job& job, std::mt19937& random) {
  const auto rank = static_cast<int>(random() % team.members.size());
  if (rank != team.plan().source)
    team.members[rank] = job.make_trainer(team.size());
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(recovery, toy_job)

BOOST_AUTO_TEST_CASE(aborts_at_random_moments_end_as_an_undisturbed_run_does) {
  set({"job.model=normed", "job.steps=60", "job.micro-batch=4"});
  for (const auto kind : cpu_backends) {
    crew team(*this, 3, kind);
    const auto state =
        train_through_aborts(team, [&](auto& random) { replace_one(team, *this, random); });
    BOOST_TEST((state == crew(*this, 3, kind).final_state()));
  }
}

BOOST_AUTO_TEST_CASE(exact_mode_ends_in_the_same_bits_through_aborts_resizes_and_back_ends) {
  set({"job.model=normed", "job.steps=100", "job.exact=true", "job.shards=4"});
  crew team(*this, 2);
  const auto state = train_through_aborts(team, [&](auto& random) {
    std::swap(team.members.front(), team.members[team.plan().source]);
    team.members.resize(1 + random() % 6);
    for (auto& member : team.members)
      if (!member)
        member = make_trainer(team.size());
    std::ranges::shuffle(team.members, random);
    team.kind = cpu_backends.at(random() % cpu_backends.size());
  });
  BOOST_TEST((state == crew(*this, 1).final_state()));
}

BOOST_AUTO_TEST_CASE(a_step_that_one_member_committed_is_not_run_again) {
  const crew team(*this, 2);
  team.train(5);
  // Rank 0 is held at the end of its wait until rank 1 has committed and ended the generation.
  thread_local bool held_back = false;
  std::atomic<bool> ended = false;
  thread_world world(2, team.kind, watched_communicator::factory([&](std::string_view moment) {
                       if (held_back && moment == "finished")
                         ended.wait(false);
                     }));
  const auto one_step = [&](trainer& member, communicator& comm) {
    held_back = comm.rank() == 0;
    member.step(comm, {});
    world.abort();
    ended = true;
    ended.notify_all();
  };
  BOOST_CHECK_THROW(team.run(world, one_step), interrupted);
  BOOST_TEST(team[0].held_step().value() == 5);
  BOOST_TEST(team[1].held_step().value() == 6);
  BOOST_TEST(team.train(7).size() == 1U);
  BOOST_TEST((team.final_state() == crew(*this, 2).final_state()));
}

BOOST_AUTO_TEST_CASE(an_interrupted_sync_leaves_every_member_as_it_was) {
  crew team(set("job.model=normed"), 2);
  team.train(5);
  auto behind = std::move(team.members.back());
  team.members.back() = make_trainer();
  team.train(9);
  team.members.push_back(std::move(behind));
  team.members.push_back(make_trainer());
  const auto snapshot = [&] {
    return std::vector{team[0].export_state(), team[1].export_state(), team[2].export_state(),
                       team[3].export_model()};
  };
  const auto before = snapshot();
  // The second wait of a sync is the one after which a member has received everything.
  thread_local int waits = 0;
  thread_world world(4, team.kind, watched_communicator::factory([&](std::string_view moment) {
                       if (moment == "finished" && ++waits == 2)
                         world.abort();
                     }));
  BOOST_CHECK_THROW(team.run(world, [](trainer&, communicator&) {}), interrupted);
  BOOST_TEST((snapshot() == before));
  BOOST_TEST(!team[3].held_step().has_value());
  team.train(10);
}

BOOST_AUTO_TEST_CASE(a_state_of_several_chunks_reaches_a_newcomer_past_a_level_member) {
  crew team(set({"job.model=mlp", "model.hidden=220000", "job.batch=2"}), 2);
  team.train(1);
  BOOST_TEST(team[0].export_state().size() > size_t{64} << 20);
  team.members.push_back(make_trainer());
  team.train(1);
}

BOOST_AUTO_TEST_CASE(members_that_differ_all_name_the_rank_and_the_difference) {
  crew team(set({"job.model=mlp", "model.hidden=8"}), 3);
  const auto plan = team.plan();
  const auto check_all_say = [&](const std::string& words) {
    std::vector<std::string> messages(3);
    thread_world(3).run([&](communicator& comm) {
      try {
        team[comm.rank()].sync(comm, plan);
      } catch (const input_error& error) {
        messages[comm.rank()] = error.what();
      }
    });
    for (const auto& message : messages)
      BOOST_TEST(message.find(words) != std::string::npos, message);
  };
  team.members[2] = set("model.hidden=12").make_trainer();
  check_all_say("model.hidden is 12 on rank 2, but 8 on rank 0");
  ++train.pixels[5];
  team.members[2] = set("model.hidden=8").make_trainer();
  check_all_say("data.train is 101 x 4 x 4 values with CRC");
}

BOOST_AUTO_TEST_CASE(a_stop_request_ends_a_step_between_micro_batches_however_the_model_obeys) {
  const crew team(set({"job.model=normed", "job.micro-batch=2"}), 1);
  team.train(2);
  const auto before = team[0].export_state();
  for (const bool by_throwing : {false, true}) {
    const std::stop_source source;
    int passes = 0;
    const scoped_probe probe([&](const batch& samples, torch::nn::Module&, model_output&) {
      if (++passes == 3)
        source.request_stop();
      if (by_throwing && samples.stop.stop_requested())
        throw std::runtime_error("told to stop");
    });
    const auto step = [&](trainer& member, communicator& comm) {
      member.step(comm, source.get_token());
    };
    BOOST_CHECK_THROW(team.run(step), interrupted);
    BOOST_TEST(passes == 3);
    BOOST_TEST((team[0].export_state() == before));
  }
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
