#include "actors/insight/rank_monitor.hpp"
#include "base/text.hpp"
#include "cli/display/layout.hpp"
#include "cli/display/loss_chart.hpp"
#include "cli/display/watch_frame.hpp"
#include "tests/commands/checks.hpp"

#include <limits>

using namespace troupe;
using namespace troupe::testing;

namespace {

/// A job of 64 ranks on 8 nodes that has been through a lot.
struct large_scene {
  large_scene() {
    job = {.id = 3, .model = "gpt", .state = job_state::training, .backend = "nccl"};
    job.wanted_workers = job.world_size = 64;
    job.progress = {500, 1000, 0, real::of(2.5), real::of(123456), real::of(10)};
    job.history.elapsed_seconds = real::of(50);
    job.history.useful_seconds = real::of(49);
    for (int rank = 0; rank < 64; ++rank) {
      const auto node = "gpu-" + std::to_string(rank / 8);
      job.members.push_back({rank, 4'000'000 + rank, node, member_state::training, rank});
      job.members.back().vitals = {
          500, activity::waiting, real::of(0.001), real::of(0.08), real::of(0.019), 1'250'000'000};
      if (rank % 8 == 0)
        scene.cluster.nodes.push_back({.name = node, .busy_workers = 8});
      job.history.losses.push_back({rank * 8 + 1, real::of(100.0 / (rank + 1))});
      if (rank < 16)
        job.history.changes.push_back(
            {real::of(0), rank, rank, 64, "cause " + std::to_string(rank), real::of(17)});
    }
  }

  std::vector<frame_row> rows(size_t width, size_t height) {
    scene.cluster.jobs = {job};
    return watch_frame(scene, width, height);
  }

  std::string on_80_by_24() {
    std::string text;
    for (const auto& row : rows(80, 24))
      text += row.text + '\n';
    return text;
  }

  std::string offered() const { return remedy_for(job, {}).value_or(remedy{"nothing"}).command; }

  job_status job;
  watch_scene scene{.job = 3, .unicode = true, .takes_keys = true};
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(the_live_view, large_scene)

BOOST_AUTO_TEST_CASE(a_frame_fits_any_size_and_is_printable_whatever_the_names) {
  const std::string odd = "漢字\x1b[2J\n\xff" + std::string(300, 'x');
  job.model = job.reason = job.members[0].node = scene.cluster.nodes[0].name = odd;
  job.history.changes.back().cause = scene.cluster.supervisor = scene.trouble = odd;
  job.history.scalars = {{odd, real::of(1)}};
  for (const size_t width : {1, 2, 11, 12, 40, 79, 80, 300})
    for (const size_t height : {1, 2, 5, 9, 13, 17, 24, 100}) {
      const auto frame = rows(width, height);
      BOOST_TEST(frame.size() <= height);
      for (const auto& row : frame)
        BOOST_TEST((columns_of(row.text) <= width && printable(row.text) == row.text), row.text);
    }
}

BOOST_AUTO_TEST_CASE(on_80_by_24_every_part_shows_and_the_ranks_in_trouble_come_first) {
  job.members[40].vitals.slowdown = real::of(2.4);
  job.members[63].state = member_state::silent;
  const auto text = on_80_by_24();
  for (const auto* part :
       {"step 500/1000  loss 2.5000  123,456 samples/s  50 s left", "useful steps 98.0% of 50 s",
        "8 nodes: gpu-0 (8 workers)", "LOSS, steps 1 to 505", "17 ms  cause 15\n",
        "rank 40 on node gpu-5 takes 2.4 times as long", "none of them flagged"})
    BOOST_TEST(holds(text, part));
  BOOST_TEST(holds(
      text, "MEMORY\n63    4000063  gpu-7  silent     500   1.00 ms  80.0 ms  19.0 ms  1.25 GB\n"
            "40    4000040  gpu-5  slow 2.4x  500   1.00 ms  80.0 ms  19.0 ms  1.25 GB\n0 "));
}

BOOST_AUTO_TEST_CASE(a_cause_that_is_cut_short_says_so) {
  BOOST_TEST(on_80_by_24().find("...") == std::string::npos);
  for (int word = 0; word < 100; ++word)
    job.history.changes.back().cause += " and more";
  BOOST_TEST(holds(on_80_by_24(), "...\n"));
}

BOOST_AUTO_TEST_CASE(each_kind_of_stall_has_its_sentence_and_its_command) {
  BOOST_TEST(offered() == "nothing");
  job.history.stalled_seconds = real::of(12);
  BOOST_TEST(holds(stall_reason(job), "points at the network"));
  BOOST_TEST(offered() == "troupe doctor");
  job.members[9].vitals.doing = activity::data;
  BOOST_TEST(stall_reason(job) ==
             "rank 9 on node gpu-1 is still loading its data, and the other ranks wait");
  BOOST_TEST(offered() == "troupe replace 3 9");
  job.members[20].vitals.doing = activity::unheard;
  BOOST_TEST(holds(stall_reason(job), "rank 20 on node gpu-2 does not answer (2 ranks are late)"));
  BOOST_TEST(offered() == "troupe replace 3 20");
  job.members[20].part = 1; // It has no replica.
  BOOST_TEST(offered() == "troupe replace 3 20 --force");
  for (auto& member : job.members)
    member.vitals.doing = activity::compute;
  BOOST_TEST(stall_reason(job) == "rank 0, like every other, is still computing");
  BOOST_TEST(offered() == "troupe logs 3");
  for (auto& member : job.members)
    member.vitals.doing = activity::unheard;
  BOOST_TEST(stall_reason(job) == "no rank answers, such as rank 0 on node gpu-0");
  BOOST_TEST(offered() == "troupe replace 3 0 --force");
}

BOOST_AUTO_TEST_CASE(a_narrow_screen_leaves_out_a_figure_rather_than_its_end) {
  BOOST_TEST(rows(48, 24).at(1).text == "step 500/1000  loss 2.5000  123,456 samples/s");
}

BOOST_AUTO_TEST_CASE(the_cure_for_a_slow_rank_never_costs_a_step_or_a_part) {
  job.members[9].vitals.slowdown = real::of(2);
  BOOST_TEST(offered() == "troupe drain 3 9");
  job.members[9].part = 1;
  BOOST_TEST(offered() == "nothing");
  job.members[11].part = 1;
  BOOST_TEST(offered() == "troupe replace 3 9");
}

BOOST_AUTO_TEST_CASE(a_slow_rank_that_still_helps_is_not_offered_for_a_drain) {
  job.members.resize(2);
  job.world_size = job.wanted_workers = 2;
  job.members[0].vitals.slowdown = real::of(1.5);
  BOOST_TEST(offered() == "nothing");
  job.members[0].vitals.slowdown = real::of(2.5);
  BOOST_TEST(offered() == "troupe drain 3 0");
}

BOOST_AUTO_TEST_CASE(the_chart_falls_with_the_loss_and_takes_any_numbers) {
  const auto chart_of = [](double first, double last) {
    return loss_chart({{1, real::of(first)}, {101, real::of(last)}}, 16, 2, true);
  };
  BOOST_TEST(chart_of(9, 5) == std::vector<std::string>(
                                   {"LOSS, steps 1 to 101", "     9.0000 █▁", "     5.0000 ██▅▁"}),
             boost::test_tools::per_element());
  constexpr double largest = std::numeric_limits<double>::max();
  for (const auto& [first, last] : {std::pair(0.0, 0.0), {-largest, largest}, {1e-300, 1e300}})
    for (const auto& line : chart_of(first, last))
      BOOST_TEST((line.starts_with("LOSS") || columns_of(line) <= 16), line);
}

BOOST_AUTO_TEST_SUITE_END()
