// Several jobs on nodes with cores and memory, with the real `membership`, `participant`, `pool`
// and `share_out`. Workers die, and nodes and jobs come and go.
#include "actors/state/membership.hpp"
#include "actors/state/scheduler.hpp"
#include "tests/state/sim_worker.hpp"

#include <boost/test/unit_test.hpp>

namespace troupe::testing {
namespace {

class shared_cluster {
public:
  explicit shared_cluster(unsigned seed) : random_(seed) {}

  void change_something() {
    const auto node = std::string(1, static_cast<char>('a' + random_() % 3));
    const int kind = up_to(6);
    if (kind <= 2 && memory_.try_emplace(node, 40 + up_to(100)).second) {
      pool_.add_node({.name = node, .cpus = milli{1000} * up_to(3)});
    } else if (kind == 3 && memory_.erase(node) > 0) {
      for (const auto id : pool_.workers_on(node))
        kill(id);
      pool_.remove_node(node);
    } else if (kind == 4 && jobs_.size() < 4) {
      submit();
    } else if (kind == 5 && !workers_.empty()) {
      kill(std::next(workers_.begin(), up_to(static_cast<int>(workers_.size())) - 1)->first);
    } else if (kind == 6 && !jobs_.empty() && up_to(3) == 1) {
      jobs_.begin()->second.members.stop({job_state::cancelled});
    }
  }

  void pass(int ticks) {
    for (int tick = 0; tick < ticks; ++tick) {
      for (auto& [id, each] : workers_)
        run_worker(id, each);
      for (auto& [id, each] : jobs_) {
        each.members.advance(std::chrono::milliseconds(10));
        for (const auto& effect : each.members.settle())
          std::visit([&](const auto& what) { carry_out(jobs_.at(id), what); }, effect);
      }
      std::erase_if(jobs_, [](auto& each) { return has_ended(each.second.members.state()); });
      staff();
    }
  }

  bool some_job_fits_alone() const {
    return std::ranges::any_of(jobs_, [this](const auto& each) {
      auto empty = pool_;
      for (const auto& [id, worker] : workers_)
        empty.remove(id);
      for (const auto& [node, bytes] : memory_)
        empty.set_free_memory(node, bytes);
      int placed = 0;
      while (placed < each.second.terms.least && empty.lend(each.first, each.second.terms.needs))
        ++placed;
      return placed == each.second.terms.least;
    });
  }

  int64_t steps_told = 0;
  int yields = 0;

private:
  struct job {
    membership members;
    claim terms;
    sim_world world;
    int64_t wanted = 0;
    int64_t granted = 0;
    int short_for_ticks = 0;
  };

  struct process {
    job_id owner;
    sim_worker worker;
  };

  int up_to(int most) { return 1 + static_cast<int>(random_() % most); }

  void submit() {
    const auto id = ++last_job_;
    const int size = up_to(4);
    const claim terms{id, {.cpus = 1000, .memory = up_to(50)}, up_to(size)};
    const membership_rules rules{.job = id,
                                 .min_workers = terms.least,
                                 .max_tries = 1000,
                                 .gather_patience = std::chrono::milliseconds(100)};
    jobs_.emplace(id, job{{rules, {.wanted = size}, false}, terms, {.total_steps = INT64_MAX}});
  }

  void kill(worker_id id) {
    jobs_.at(workers_.at(id).owner).members.gone(id, "was killed");
    remove(id);
  }

  void remove(worker_id id) {
    if (workers_.erase(id) > 0)
      pool_.remove(id);
  }

  void run_worker(worker_id id, process& each) {
    auto& owner = jobs_.at(each.owner);
    each.worker.compute(owner.world);
    for (const auto& message : std::exchange(each.worker.outbox, {})) {
      if (const auto* report = std::get_if<member_report>(&message)) {
        owner.members.reported(*report);
      } else if (const auto* progress = std::get_if<sim_progress>(&message)) {
        ++steps_told;
        if (owner.members.is_current(id, progress->generation))
          owner.members.progressed(progress->step);
      } else {
        owner.members.saved(owner.world.checkpoint_step = std::get<sim_checkpoint>(message).step);
      }
    }
  }

  void staff() {
    for (auto [node, free] : memory_) {
      for (const auto id : pool_.workers_on(node))
        free -= jobs_.at(workers_.at(id).owner).terms.needs.memory;
      pool_.set_free_memory(node, std::max<int64_t>(free, 0));
    }
    std::vector<claim> claims;
    for (auto& [id, each] : jobs_) {
      each.terms.asked = each.wanted - each.granted;
      each.short_for_ticks =
          pool_.count_workers(id) < each.terms.least ? each.short_for_ticks + 1 : 0;
      each.terms.may_yield = each.short_for_ticks > 50;
      if (!each.members.stopping())
        claims.push_back(each.terms);
    }
    auto plan = share_out(pool_, claims);
    for (auto& [id, each] : jobs_) {
      for (const auto& grant : plan.grants[id]) {
        const auto worker = grant.terms.worker;
        workers_.emplace(worker, process{id, sim_worker(worker)});
        ++each.granted;
        each.terms.has_run = true;
        each.members.granted(grant.terms);
        each.members.online(worker, static_cast<int>(worker));
      }
      if (each.granted < each.wanted)
        each.members.lacking("no room");
    }
    for (const auto id : plan.yielding) {
      ++yields;
      jobs_.at(id).short_for_ticks = 0;
      for (const auto worker : pool_.workers_of(id))
        jobs_.at(id).members.must_leave(worker, true);
    }
  }

  void carry_out(job& of, const effect::send& what) {
    if (const auto to = workers_.find(what.to); to != workers_.end())
      to->second.worker.receive(what.given, of.world);
  }
  void carry_out(job& of, const effect::form& what) {
    of.world.generations[what.orders.front().generation].entered.resize(what.orders.size());
    for (const auto& given : what.orders)
      workers_.at(given.place.worker).worker.receive(given, of.world);
  }
  static void carry_out(job& of, const effect::want& what) { of.wanted = what.total; }
  void carry_out(job& /*of*/, const effect::give_back& what) { remove(what.worker); }
  void carry_out(job& /*of*/, const effect::kill& what) { remove(what.worker); }
  static void carry_out(job& /*of*/, const auto& /*news*/) {}

  std::mt19937 random_;
  pool pool_;
  std::map<std::string, int64_t> memory_; ///< By node.
  std::map<job_id, job> jobs_;
  std::map<worker_id, process> workers_;
  job_id last_job_ = 0;
};

} // namespace

BOOST_AUTO_TEST_CASE(among_several_jobs_some_job_always_trains_if_one_could) {
  int yields = 0;
  int checks = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    shared_cluster cluster(seed);
    for (int change = 0; change < 40; ++change) {
      cluster.change_something();
      cluster.pass(static_cast<int>(seed + change) % 7);
      if (change % 4 != 3)
        continue;
      // Longer than the longest wait before a job replaces workers that keep dying.
      const auto trains = [&] {
        const auto before = cluster.steps_told;
        cluster.pass(20);
        return cluster.steps_told > before + 2;
      };
      int tries = 0;
      while (!trains() && cluster.some_job_fits_alone())
        BOOST_TEST_REQUIRE(++tries < 400, "seed " << seed << ", change " << change);
      checks += cluster.some_job_fits_alone() ? 1 : 0;
    }
    yields += cluster.yields;
  }
  BOOST_TEST(checks > 500);
  BOOST_TEST(yields > 0);
}

} // namespace troupe::testing
