// Drives the real `world_coordinator` through delayed messages, failures, leavers and deaths.
#include "actors/state/world_coordinator.hpp"

#include <boost/test/unit_test.hpp>

#include <deque>
#include <random>

namespace troupe::testing {
namespace {

/// One world, each of whose members is a process of its own.
class simulated_world {
public:
  /// With `answers_early`, members answer the fence before they have set it, which is a bug.
  simulated_world(unsigned seed, bool answers_early)
      : random_(seed), answers_early_(answers_early), members_(2 + random_() % 4) {
    for (int rank = 0; rank < size(); ++rank)
      members_[rank].outbox.emplace_back(world_join{1, "w", rank, size()});
  }

  /// Returns whether no member was aborted while another could still take junk for a success.
  bool run() {
    for (int tick = 0; tick < 400 && safe_; ++tick) {
      const int rank = static_cast<int>(random_() % members_.size());
      if (tick < 100 && members_[rank].complete && random_() % 12 == 0)
        strike(rank);
      deliver(rank);
    }
    return safe_;
  }

  /// Once it has broken, every member has been let go. Otherwise those that left have.
  bool has_settled() const {
    return std::ranges::all_of(members_, [this](const member& each) {
      return each.dead || each.aborted || !(broken_ || each.left);
    });
  }

  bool broke() const { return broken_; }

private:
  struct member {
    std::deque<to_member> inbox;
    std::deque<to_coordinator> outbox;
    bool complete = false;
    bool fenced = false;
    bool left = false;
    bool aborted = false;
    bool dead = false;
  };

  int size() const { return static_cast<int>(members_.size()); }

  void strike(int rank) {
    auto& own = members_[rank];
    if (own.fenced || own.dead)
      return;
    own.fenced = true;
    if (const auto kind = random_() % 4; kind == 0) {
      own.dead = broken_ = true;
      coordinator_.lose(rank, "has died");
    } else if (kind == 1) {
      broken_ = true;
      own.outbox.emplace_back(world_fence{1, "a link broke"});
    } else {
      own.left = true;
      own.outbox.emplace_back(world_leave{1, std::vector<operation_counts>(members_.size())});
    }
  }

  void deliver(int rank) {
    auto& own = members_[rank];
    if (own.dead)
      return;
    if (!own.outbox.empty() && random_() % 3 != 0) {
      coordinator_.on(rank, own.outbox.front());
      own.outbox.pop_front();
    }
    if (own.inbox.empty() || random_() % 3 == 0)
      return;
    const auto news = own.inbox.front();
    own.inbox.pop_front();
    own.complete = own.complete || std::holds_alternative<world_complete>(news);
    if (const auto* departure = std::get_if<world_departure>(&news)) {
      own.outbox.emplace_back(world_release{1, departure->rank});
    } else if (std::holds_alternative<world_fence>(news)) {
      own.fenced = own.fenced || !answers_early_;
      own.outbox.emplace_back(world_fenced{1});
    } else if (std::holds_alternative<world_abort>(news)) {
      own.aborted = true;
      safe_ = safe_ && (own.left || std::ranges::all_of(members_, &member::fenced));
    }
  }

  std::mt19937 random_;
  bool answers_early_;
  std::vector<member> members_;
  bool broken_ = false;
  bool safe_ = true;
  world_coordinator coordinator_{
      {}, [this](uint64_t rank, const to_member& news) { members_[rank].inbox.push_back(news); }};
};

} // namespace

BOOST_AUTO_TEST_CASE(no_member_of_a_world_aborts_before_all_are_fenced_and_all_are_let_go) {
  int broken = 0;
  int caught = 0;
  for (unsigned seed = 0; seed < 3000; ++seed) {
    simulated_world world(seed, false);
    BOOST_TEST_REQUIRE(world.run(), "seed " << seed);
    BOOST_TEST_REQUIRE(world.has_settled(), "seed " << seed);
    broken += world.broke() ? 1 : 0;
    caught += simulated_world(seed, true).run() ? 0 : 1;
  }
  BOOST_TEST(broken > 1000);
  BOOST_TEST(caught > 500);
}

} // namespace troupe::testing
