#include "base/errors.hpp"
#include "cli/display/layout.hpp"
#include "cli/display/progress.hpp"
#include "cli/display/status_report.hpp"
#include "cli/shell_words.hpp"
#include "tests/commands/checks.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

using namespace troupe;
using namespace troupe::testing;

namespace {

const job_progress halfway{500, 1000, 0, real::of(0.31234), real::of(123456), real::of(10)};

job_status training_job() {
  return {.id = 3,
          .model = "mlp",
          .out = "/runs/3",
          .state = job_state::training,
          .generation = 2,
          .backend = "gloo",
          .wanted_workers = 2,
          .world_size = 1,
          .progress = halfway,
          .members = {{7, 4242, "b", member_state::training, 0, 0, 0, 1, {2, 10}},
                      {8, 0, "b", member_state::starting}}};
}

} // namespace

BOOST_AUTO_TEST_CASE(progress_shows_only_what_is_known) {
  BOOST_TEST(progress_line({}) == "step 0");
  BOOST_TEST(progress_line(halfway) == "step 500/1000  loss 0.3123  123,456 samples/s  50 s left");
  job_progress slow{1, 1'000'000, 0, real::of(NAN), real::of(0.25), real::of(1e-300)};
  BOOST_TEST(holds(progress_line(slow), "loss nan  0.25 samples/s  years left"));
  slow.total_steps = endless_steps;
  BOOST_TEST(progress_line(slow) == "step 1  loss nan  0.25 samples/s");
}

BOOST_AUTO_TEST_CASE(the_bar_fits_every_width_and_keeps_loss_and_time_longest) {
  for (size_t width = 1; width < 200; ++width)
    BOOST_TEST(progress_bar(halfway, width).size() < width);
  BOOST_TEST(progress_bar(halfway, 80) ==
             "[######......]  50%  step 500/1000  loss 0.3123  123,456 samples/s  50 s left");
  BOOST_TEST(progress_bar(halfway, 40) == " 50%  loss 0.3123  50 s left");
}

BOOST_AUTO_TEST_CASE(tables_align_by_characters_and_escape_what_would_steer_a_terminal) {
  BOOST_TEST(table({{"né", "x"}, {"a\x1b", "y"}}) == "né     x\na\\x1b  y\n");
  BOOST_TEST(first_columns("ééé", 2) == "éé");
}

BOOST_AUTO_TEST_CASE(a_job_shows_its_ranks_and_why_it_waits) {
  auto job = training_job();
  job.state = job_state::paused;
  job.reason = "1 of 2 workers";
  BOOST_TEST(status_text(job) == R"(job         3 (mlp)
state       paused: 1 of 2 workers
progress    step 500/1000  loss 0.3123
workers     1 of 2
generation  2, over gloo
output      /runs/3

RANK  WORKER  PID   NODE  NODE RANK  LOCAL RANK  GPUS  STATE
0     7       4242  b     0          0           2 10  training
-     8       -     b     -          -           -     starting
)");
}

BOOST_AUTO_TEST_CASE(a_cluster_shows_free_resources_and_the_ranks_of_its_only_job) {
  cluster_status cluster{"h:1"};
  BOOST_TEST(holds(status_text(cluster), "No node has joined"));
  cluster.nodes = {{"b", "10.0.0.2", false, 8000, 6500, {2, 10}, 500, {{"disk", 1000}}, 2, {9}}};
  cluster.nodes[0].free_resources = {{"disk", 250}};
  cluster.jobs = {training_job()};
  BOOST_TEST(holds(status_text(cluster), "6.5/8      0.5/2      2 busy, 1 idle  disk=0.25/1\n"));
  BOOST_TEST(holds(status_text(cluster), "4242"));
}

BOOST_AUTO_TEST_CASE(json_stays_valid_with_bad_text_and_numbers_that_are_not_finite) {
  auto job = training_job();
  job.reason = "\xff \"é\"\n\x1b";
  job.progress.loss = real::of(INFINITY);
  const auto text = status_json(cluster_status{"h:1", {}, {job}});
  BOOST_CHECK(std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }));
  const auto read = nlohmann::json::parse(text);
  BOOST_TEST(read["version"] == 1);
  BOOST_TEST(read["jobs"][0]["loss"].is_null());
  BOOST_TEST(read["jobs"][0]["reason"] == "\uFFFD \"é\"\n\x1b");
  BOOST_TEST(read["jobs"][0]["workers"][0]["pid"] == 4242);
}

BOOST_AUTO_TEST_CASE(lines_are_split_as_by_a_shell_and_nothing_is_expanded) {
  using words = std::vector<std::string>;
  BOOST_TEST(split_words("  # only a comment\r") == words());
  BOOST_TEST(split_words(R"(run 'a b'.ini "x\"y\z" c\ d '' a#b # rest)") ==
             words({"run", "a b.ini", R"(x"y\z)", "c d", "", "a#b"}));
  BOOST_TEST(split_words("$HOME `id`;*\r") == words({"$HOME", "`id`;*"}));
  for (const auto* line : {"a 'b", "a \"b", "a b\\"})
    BOOST_CHECK_THROW(split_words(line), input_error);
  for (const std::string word : {"", "plain", "it's $a b", "#", "[::1]:7", "\\\""})
    BOOST_TEST(split_words(quote_word(word)) == words({word}));
}
