// Several holders share the sending and the saving of a state, and the holding of its optimizer.
#include "tests/model/crew.hpp"
#include "tests/model/watched_communicator.hpp"
#include "tests/support/processes.hpp"

#include <random>

namespace troupe::testing {
namespace {

std::string joined(const std::vector<file_part>& parts) {
  std::string file(parts[0].outline.file_bytes, '?');
  size_t filled = 0;
  for (const auto& part : parts)
    for (const auto& [offset, bytes] : part.cut(parts[0].outline.header_bytes, 1000)) {
      file.replace(offset, bytes.size(), bytes);
      filled += bytes.size();
    }
  BOOST_TEST(filled == file.size());
  return file;
}

/// Trains up to `last`, and returns the parts that the members then save together.
std::vector<file_part> parts_at(const crew& team, int64_t last) {
  std::vector<file_part> parts(team.members.size());
  team.run([&](trainer& member, communicator& comm) {
    while (member.held_step() < last)
      member.step(comm, {});
    parts[comm.rank()] = member.export_part(member.share_among(comm));
  });
  return parts;
}

struct sharded_job : toy_job {
  sharded_job() { set({"job.model=normed", "job.exact=true", "job.shards=4", "optimizer.clip=1"}); }

  /// The state that one worker gets to, without sharding. The job is sharded afterwards.
  std::string plain_state_at(int64_t step) {
    auto state = joined(parts_at(crew(set("job.shard-optimizer=false"), 1), step));
    set("job.shard-optimizer=true");
    return state;
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(sharing, sharded_job)

BOOST_AUTO_TEST_CASE(even_parts_make_the_file_that_one_member_would_write) {
  const crew team(*this, 3);
  const auto parts = parts_at(team, 3);
  BOOST_TEST((joined(parts) == std::string_view(team[1].export_state())));
  const auto tensor_bytes = parts[0].outline.file_bytes - parts[0].outline.header_bytes;
  BOOST_TEST(parts[2].bytes.size() <= tensor_bytes / 3 + 1);
}

BOOST_AUTO_TEST_CASE(weights_are_sent_at_the_start_only_if_they_differ) {
  const crew alike(set("job.model=mlp"), 3);
  const crew unlike(*this, 3);
  unlike[2].state->groups()[0].values.add_(1);
  const auto broadcasts_of = [](const crew& team) {
    std::atomic<int> count = 0;
    thread_world world(3, team.kind, watched_communicator::factory([&](std::string_view moment) {
                         count += moment == "broadcast" ? 1 : 0;
                       }));
    team.run(world, [](trainer&, communicator&) {});
    BOOST_TEST((team[2].export_state() == team[0].export_state()));
    return count.load() / 3;
  };
  BOOST_TEST(broadcasts_of(alike) == 2); // The list of tensors, and the counters.
  BOOST_TEST(broadcasts_of(unlike) == 3);
}

BOOST_AUTO_TEST_CASE(a_sharded_optimizer_gives_the_same_checkpoint_on_any_number_of_members) {
  for (const auto* optimizer : {"optimizer.name=adamw", "optimizer.name=sgd"}) {
    set({optimizer, "optimizer.momentum=0.9", "job.model=mlp", "model.hidden=1001"});
    const auto expected = plain_state_at(4);
    for (const int size : {1, 2, 5}) {
      const crew team(*this, size, cpu_backends.at(size % 2));
      BOOST_TEST((joined(parts_at(team, 4)) == expected));
      BOOST_TEST(std::ssize(team[0].held().slices) <= 2 * slice_count / size + 1);
    }
  }
}

BOOST_AUTO_TEST_CASE(members_that_each_load_some_slices_go_on_to_the_same_bits) {
  const auto saved = plain_state_at(5);
  const auto expected = plain_state_at(9);
  const crew team(*this, 4);
  for (int rank = 0; rank < 3; ++rank) {
    state_share share{rank, 3, true};
    for (auto slice = static_cast<uint16_t>(rank); slice < slice_count; slice += 3)
      share.slices.push_back(slice);
    team[rank].import_part(saved, share);
  }
  BOOST_TEST((joined(parts_at(team, 9)) == expected));
}

BOOST_AUTO_TEST_CASE(members_that_leave_hand_all_their_slices_to_a_newcomer) {
  const auto expected = plain_state_at(6);
  crew team(*this, 4);
  parts_at(team, 3);
  team.members.insert(team.members.begin(), make_trainer());
  team.leavers = 4;
  team.run([](trainer&, communicator&) {});
  team.members.resize(1);
  team.leavers = 0;
  BOOST_TEST((joined(parts_at(team, 6)) == expected));
}

BOOST_AUTO_TEST_CASE(aborts_at_any_wait_and_the_loss_of_any_member_cost_a_sharded_job_nothing) {
  const auto expected = plain_state_at(50);
  crew team(*this, 4);
  parts_at(team, 1);
  std::mt19937 random(3);
  int aborts = 0;
  int lagging = 0;
  while (team.plan().step < 50) {
    // One member is kept at the end of some wait until the others have started something later.
    const int waits = 1 + static_cast<int>(random() % 24);
    const int chosen = static_cast<int>(random() % team.members.size());
    thread_local bool is_chosen = false;
    thread_local int own_waits = 0;
    std::atomic<int> gone_on = 0;
    std::atomic<bool> has_synced = false;
    const auto go_on = [&] {
      if (own_waits == waits && !is_chosen) {
        ++own_waits;
        ++gone_on;
      }
    };
    thread_world world(team.size(), team.kind,
                       watched_communicator::factory([&](std::string_view moment) {
                         go_on();
                         if (moment == "finished" && ++own_waits == waits && is_chosen) {
                           wait_until("the others", [&] { return gone_on == team.size() - 1; });
                           world.abort();
                         }
                       }));
    const auto plan = team.plan();
    try {
      world.run([&](communicator& comm) {
        is_chosen = comm.rank() == chosen;
        own_waits = 0;
        team[comm.rank()].sync(comm, plan);
        has_synced = true;
        while (team[comm.rank()].held_step() < 50)
          team[comm.rank()].step(comm, {});
        go_on();
      });
    } catch (const interrupted&) {
      ++aborts;
    }
    world.close();
    for (const auto& member : team.members)
      member->park();
    lagging += team[chosen].held_step() == team.plan().step - 1 ? 1 : 0;
    if (has_synced) {
      team.members.erase(team.members.begin() + static_cast<int>(random() % team.members.size()));
      team.members.resize(std::max<size_t>(team.members.size(), 2 + random() % 4));
    }
    for (auto& member : team.members)
      member = member ? member : make_trainer();
    team.kind = cpu_backends.at(random() % 2);
  }
  BOOST_TEST(aborts >= 15);
  BOOST_TEST(lagging >= 1);
  BOOST_TEST((joined(parts_at(team, 50)) == expected));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
