#include "cli/display/narrator.hpp"
#include "tests/commands/checks.hpp"

#include <nlohmann/json.hpp>
#include <utility>

using namespace troupe;
using namespace troupe::testing;
using namespace std::chrono_literals;
using nlohmann::json;

namespace {

/// A job whose worker `w` has the pid 100 + `w`.
struct told_job {
  void tell(const json& event) { story.on_event(event.dump(), now); }

  void regroup(const std::vector<int>& workers, int step) {
    auto members = json::array();
    for (const int worker : workers)
      members.push_back({{"worker", worker}, {"pid", 100 + worker}, {"node", "a"}});
    tell({{"event", "ranked"}, {"workers", members}, {"step", step}, {"backend", "gloo"}});
    json resumed = {{"event", "resumed"}, {"step", step}, {"world_size", workers.size()}};
    if (step > 0)
      resumed["pause_ms"] = 18.4;
    tell(resumed);
  }

  void lose(int worker, int rank) {
    tell({{"event", "lost"},
          {"worker", worker},
          {"pid", 100 + worker},
          {"rank", rank},
          {"node", "a"},
          {"cause", "died"}});
  }

  void begin() {
    regroup({1, 2, 3}, 0);
    said.clear();
  }

  std::string news() { return std::exchange(said, ""); }

  std::string said;
  narrator::time_point now;
  narrator story{[this](const std::string& line) { said += line + "\n"; },
                 [](int workers) { return "hint " + std::to_string(workers); }};
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(the_narrator, told_job)

BOOST_AUTO_TEST_CASE(the_first_ranking_shows_the_pids_and_the_hint) {
  BOOST_TEST(!story.has_trained());
  regroup({2, 1}, 0);
  BOOST_TEST(news() == "2 workers on 1 node, over gloo: pids 102 101\nhint 2\n");
  BOOST_TEST(story.has_trained());
}

BOOST_AUTO_TEST_CASE(a_death_and_its_recovery_are_one_line) {
  begin();
  lose(1, 0);
  story.on_tick(now + 999ms);
  regroup({2, 3}, 40);
  BOOST_TEST(news() == "rank 0 (pid 101 on a) died; 2 workers go on from step 40 after 18 ms\n");
  regroup({2, 3, 4}, 90);
  BOOST_TEST(news() == "pid 104 joined; 3 workers go on from step 90 after 18 ms\n");
  regroup({4}, 95);
  BOOST_TEST(news() == "pids 102 103 left; 1 worker goes on from step 95 after 18 ms\n");
}

BOOST_AUTO_TEST_CASE(a_death_waits_for_a_pause_the_end_or_a_second) {
  begin();
  lose(1, 0);
  lose(2, 1);
  tell({{"event", "paused"}, {"reason", "too few"}});
  BOOST_TEST(news() == "rank 0 (pid 101 on a) died; rank 1 (pid 102 on a) died; paused: too few\n");
  lose(3, 2);
  story.on_tick(now + 1s);
  BOOST_TEST(news() == "rank 2 (pid 103 on a) died\n");
  lose(4, -1);
  BOOST_TEST(news() == "a worker with no rank (pid 104 on a) died\n");
  for (int rank = 0; rank < 50; ++rank)
    lose(rank, rank);
  tell({{"event", "finished"}});
  BOOST_TEST(holds(news(), "died; 47 more ranks were lost\n"));
}

BOOST_AUTO_TEST_CASE(one_who_comes_late_is_told_of_a_death_in_one_line_too) {
  lose(1, 0);
  regroup({2, 3}, 40);
  BOOST_TEST(lines_of(news()).size() == 1U);
}

BOOST_AUTO_TEST_CASE(what_is_unknown_or_broken_is_passed_over) {
  for (const auto* line : {"", "{", "[]", R"({"event":"novel"})", R"({"event":"ranked"})"})
    story.on_event(line, now);
  BOOST_TEST(news() == "");
}

BOOST_AUTO_TEST_CASE(the_end_names_the_accuracy_and_the_model) {
  tell({{"event", "evaluated"}, {"step", 9}, {"loss", nullptr}, {"accuracy", 0.8912}});
  BOOST_TEST(news() == "step 9: test loss nan, test accuracy 0.8912\n");
  tell({{"event", "finished"}, {"model", "/m"}});
  BOOST_TEST(story.ending({.id = 1, .state = job_state::completed, .progress = {9}}) ==
             "job 1 completed 9 steps; the model is /m");
}

BOOST_AUTO_TEST_CASE(a_resumed_run_says_from_where_and_names_its_workers) {
  tell({{"event", "ranked"},
        {"workers", json::array({{{"worker", 1}, {"pid", 101}, {"node", "a"}}})},
        {"step", 40},
        {"reason", "start"},
        {"backend", "gloo"}});
  BOOST_TEST(news() == "resuming from the checkpoint of step 40\n"
                       "1 worker on 1 node, over gloo: pid 101\nhint 1\n");
}

BOOST_AUTO_TEST_SUITE_END()
