#include "actors/state/scheduler.hpp"

#include <boost/test/unit_test.hpp>

#include <random>

namespace troupe::testing {
namespace {

/// Jobs on nodes with cores and memory, which do at once what the scheduler tells them.
struct crowded_cluster {
  struct wish {
    claim terms;
    int size = 1;
  };

  void add_node(const std::string& name, int cores, int64_t memory = 100) {
    nodes.add_node({.name = name, .cpus = milli{1000} * cores});
    memory_of[name] = memory;
  }

  job_id submit(int size, int least, int64_t memory = 0, milli cpus = 1000) {
    const auto id = ++last_job;
    jobs[id] = {{.job = id, .needs = {.cpus = cpus, .memory = memory}, .least = least}, size};
    return id;
  }

  void measure_memory(pool& of) const {
    for (auto [name, free] : memory_of) {
      for (const auto id : of.workers_on(name))
        free -= jobs.at(of.find(id)->job).terms.needs.memory;
      of.set_free_memory(name, std::max<int64_t>(free, 0));
    }
  }

  /// Returns whether a job has yielded.
  bool round(bool patience_is_over = false) {
    measure_memory(nodes);
    std::vector<claim> claims;
    for (auto& [id, job] : jobs) {
      job.terms.asked = job.terms.about_to_ask ? 0 : job.size - held(id);
      job.terms.may_yield = patience_is_over;
      claims.push_back(job.terms);
    }
    const auto plan = share_out(nodes, claims);
    for (auto& [id, job] : jobs)
      job.terms.has_run = job.terms.has_run || held(id) > 0;
    for (const auto id : plan.yielding)
      remove_workers(nodes, id);
    return !plan.yielding.empty();
  }

  static void remove_workers(pool& from, job_id job) {
    for (const auto id : from.workers_of(job))
      from.remove(id);
  }

  int held(job_id job) const { return nodes.count_workers(job); }
  bool trains(job_id job) const { return held(job) >= jobs.at(job).terms.least; }

  bool fits_alone(job_id job) const {
    auto empty = nodes;
    for (const auto& [id, other] : jobs)
      remove_workers(empty, id);
    measure_memory(empty);
    const auto& terms = jobs.at(job).terms;
    int placed = 0;
    while (placed < terms.least && empty.lend(job, terms.needs))
      ++placed;
    return placed == terms.least;
  }

  pool nodes;
  std::map<std::string, int64_t> memory_of;
  std::map<job_id, wish> jobs;
  job_id last_job = 0;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(scheduling, crowded_cluster)

BOOST_AUTO_TEST_CASE(a_running_job_gets_its_place_back_even_before_it_knows_of_the_loss) {
  add_node("a", 2);
  const auto running = submit(2, 2);
  const auto waiting = submit(1, 1);
  round();
  nodes.remove(nodes.workers_of(running).front());
  jobs[running].terms.about_to_ask = true;
  round();
  jobs[running].terms.about_to_ask = false;
  round();
  BOOST_TEST((held(running) == 2 && held(waiting) == 0));
}

BOOST_AUTO_TEST_CASE(a_job_that_cannot_fit_holds_nothing_and_blocks_nobody) {
  add_node("a", 2);
  const auto huge = submit(3, 3);
  const auto small = submit(2, 2);
  round();
  BOOST_TEST((held(huge) == 0 && trains(small)));
}

BOOST_AUTO_TEST_CASE(of_two_jobs_that_are_both_short_the_later_yields) {
  for (const auto* name : {"a", "b"})
    add_node(name, 2);
  const auto first = submit(2, 2);
  const auto second = submit(2, 2);
  round();
  for (const auto id : nodes.workers_on("b"))
    nodes.remove(id);
  nodes.set_open("b", false);
  BOOST_TEST(!round());
  BOOST_TEST(round(true));
  round();
  BOOST_TEST((trains(first) && held(second) == 0));
}

BOOST_AUTO_TEST_CASE(jobs_that_reserve_nothing_go_to_the_least_busy_nodes) {
  for (const auto* name : {"a", "b", "c"}) {
    add_node(name, 4);
    submit(1, 1, 0, 0);
  }
  round();
  for (const auto* name : {"a", "b", "c"})
    BOOST_TEST(nodes.workers_on(name).size() == 1U);
}

BOOST_AUTO_TEST_CASE(no_worker_joins_others_where_its_memory_does_not_fit) {
  add_node("a", 8, 100);
  const auto job = submit(4, 1, 40);
  round();
  BOOST_TEST(held(job) == 2);
  BOOST_TEST(nodes.shortage(jobs[job].terms.needs).starts_with("no node has the 0 MB of memory"));
}

BOOST_AUTO_TEST_CASE(workers_are_misplaced_only_if_another_node_has_two_fewer) {
  add_node("a", 8);
  const auto job = submit(5, 1);
  round();
  const auto& needs = jobs[job].terms.needs;
  BOOST_TEST(nodes.misplaced_workers(job, needs) == 0);
  add_node("b", 8);
  BOOST_TEST(nodes.misplaced_workers(job, needs) == 2);
  add_node("b", 1);
  BOOST_TEST(nodes.misplaced_workers(job, needs) == 1);
}

BOOST_AUTO_TEST_CASE(whatever_comes_and_goes_some_job_trains_if_one_could) {
  int yields = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    crowded_cluster world;
    for (int event = 0; event < 40; ++event) {
      const auto node = std::string(1, static_cast<char>('a' + random() % 4));
      const int kind = up_to(6);
      if (kind <= 2 && !world.memory_of.contains(node)) {
        world.add_node(node, up_to(3), 40 + up_to(100));
      } else if (kind == 3 && world.memory_of.erase(node) > 0) {
        for (const auto id : world.nodes.workers_on(node))
          world.nodes.remove(id);
        world.nodes.remove_node(node);
      } else if (kind == 4 && world.jobs.size() < 4) {
        const int size = up_to(5);
        world.submit(size, up_to(size), up_to(50));
      } else if (kind == 5 && !world.jobs.empty() && up_to(3) == 1) {
        remove_workers(world.nodes, world.jobs.begin()->first);
        world.jobs.erase(world.jobs.begin());
      }
      for (int turn = 0; world.round(true); ++turn, ++yields)
        BOOST_TEST_REQUIRE(turn < 4, "seed " << seed << ": jobs yield to each other for ever");
      const auto any = [&](auto test) {
        return std::ranges::any_of(world.jobs, [&](auto& job) { return (world.*test)(job.first); });
      };
      BOOST_TEST_REQUIRE((any(&crowded_cluster::trains) || !any(&crowded_cluster::fits_alone)),
                         "seed " << seed << ", event " << event);
    }
  }
  BOOST_TEST(yields >= 20);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
