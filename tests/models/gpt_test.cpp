#include "model/apply/safe_text.hpp"
#include "tests/models/model_runs.hpp"

namespace troupe::testing {
namespace {

std::string repeated(const std::string& text, int times) {
  std::string all;
  while (times-- > 0)
    all += text;
  return all;
}

struct gpt_runs : model_runs {
  gpt_runs() {
    folder.write("gpt.ini", "[job]\nmodel = gpt\nsteps = 150\nbatch = 8\n[optimizer]\nlr = 1e-2\n"
                            "warmup-steps = 20\nschedule = cosine\n"
                            "[model]\nlayers = 1\nheads = 2\nwidth = 32\n"
                            "context = 8\n[data]\ntrain = text\n");
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(gpt, gpt_runs)

BOOST_AUTO_TEST_CASE(the_shipped_job_starts_to_learn_the_bible) {
  // All of the text would take long to score.
  const auto bible = read_file(TROUPE_SOURCE_DIR "/build/data/bible-kjv.txt");
  BOOST_TEST_REQUIRE(bible.size() > 4'000'000U, "bin/test writes the text");
  folder.write("text", bible.substr(0, 50'000));
  train(shipped("gpt.ini"), "out", {"data.train=text", "job.steps=25", "optimizer.warmup-steps=2"});
  BOOST_TEST(score_of("out", "loss") < 3.5); // It starts at 5.5.
}

BOOST_AUTO_TEST_CASE(split_layers_learn_what_whole_ones_do) {
  folder.write("text", repeated("abac de\n", 200));
  // Three heads do not divide between two workers.
  const arguments small = {"job.steps=20", "model.heads=3", "model.width=24"};
  auto split = small;
  split.insert(split.end(), {"job.workers=4", "job.tensor-parallel=2"});
  train("gpt.ini", "whole", small);
  train("gpt.ini", "split", split);
  BOOST_TEST(std::abs(score_of("split", "loss") - score_of("whole", "loss")) < 1e-3);
  BOOST_TEST(must_run({"generate", "split", "--prompt=aba", "--length=8", "--temperature=0"}) ==
             must_run({"generate", "whole", "--prompt=aba", "--length=8", "--temperature=0"}));
}

BOOST_AUTO_TEST_CASE(generate_goes_on_with_a_text_that_was_learnt) {
  // After an a comes b or c, so it takes attention.
  const std::string line = "abac é\x1b\n";
  folder.write("text", repeated(line, 200));
  train("gpt.ini", "out", {"job.workers=2"});
  const arguments greedy = {"generate", "out", "--prompt=aba", "--length=15", "--temperature=0"};
  BOOST_TEST(run(greedy).out == repeated("abac é" + printable("\x1b") + "\n", 2));
  BOOST_TEST(run({"generate", "out", "--prompt", line + line + "a", "--length=8", "--top-k=1",
                  "--temperature=100", "--raw"})
                 .out == repeated(line, 3));

  const auto sample = [&](const std::string& seed) {
    return must_run({"generate", "out", "--length=30", "--temperature=5", "--seed", seed});
  };
  const auto first = sample("1");
  BOOST_TEST(first == sample("1"));
  BOOST_TEST(first != sample("2"));

  folder.write("last-tenth", repeated(line, 20).substr(0, 22 * 8 + 1));
  const auto scored = run({"predict", "out", "last-tenth"});
  BOOST_TEST(lines_of(scored.out).size() == 1U + 177);
  BOOST_TEST(std::abs(number_after(scored.err, "176 tokens: loss ") - score_of("out", "loss")) <
             1e-3);
}

BOOST_AUTO_TEST_CASE(the_last_tenth_is_scored_and_never_trained_on) {
  folder.write("text", repeated("ab", 450) + repeated("cd", 50));
  train("gpt.ini", "out", {"job.exact=true", "job.shards=2"});
  BOOST_TEST(score_of("out", "loss") > 3);
  folder.write("text", repeated("ab", 500));
  train("gpt.ini", "other", {"job.exact=true", "job.shards=2", "job.workers=2"});
  BOOST_TEST(score_of("other", "loss") < 0.5);
  BOOST_TEST((read_file(folder / "out/model.safetensors") ==
              read_file(folder / "other/model.safetensors")));
}

BOOST_AUTO_TEST_CASE(a_prediction_does_not_see_later_tokens) {
  folder.write("text", repeated("abcdefgh", 20));
  train("gpt.ini", "out", {"job.steps=5"});
  folder.write("one", "abcdefgh");
  folder.write("two", "abcdzzzz");
  const auto one = lines_of(must_run({"predict", "out", "one"}));
  const auto two = lines_of(must_run({"predict", "out", "two"}));
  BOOST_TEST(std::distance(one.begin(), std::ranges::mismatch(one, two).in1) ==
             5); // The header, and four rows.
}

BOOST_AUTO_TEST_CASE(a_token_file_is_learnt_and_continued_as_numbers) {
  folder.write("text", repeated(std::string("\x2c\x01\x07\x00\x00\x00", 6), 100)); // 300, 7, 0
  check_job_refused("gpt.ini", {}, "token 300 at position 0");
  train("gpt.ini", "out", {"model.vocabulary=301", "job.steps=60"});
  BOOST_TEST(must_run({"generate", "out", "--prompt=0, 300", "--length=4", "--temperature=0"}) ==
             "0 300 7 0 300 7");
  BOOST_TEST(holds(run({"predict", "out", "text"}).err, "accuracy 1.0000"));
  check_refused({"generate", "out", "--prompt=hello"}, "each word of --prompt");
  check_refused({"predict", "out", "gpt.ini"}, "needs a token file");
}

BOOST_AUTO_TEST_CASE(what_cannot_be_learnt_says_why) {
  folder.write("text", repeated("a", 89));
  check_job_refused("gpt.ini", {}, "has 89 tokens, but needs 90");
  check_job_refused("gpt.ini", {"model.heads=5"}, "multiple of model.heads");
  check_job_refused("gpt.ini", {"data.train=train-images"}, "needs a text or a token file");
  check_refused({"generate", "nowhere"}, "cannot read nowhere");
  check_refused({"generate", "nowhere", "--temperature=-1"}, "--temperature");
}

BOOST_AUTO_TEST_CASE(any_bytes_are_made_safe_for_a_terminal) {
  const auto shown = [](const std::string& bytes) {
    safe_text filter;
    std::string text;
    for (const char byte : bytes)
      text += filter.add(byte);
    return text + filter.finish();
  };
  BOOST_TEST(shown("a\té€\r\nb") == "a\té€\nb");
  for (const std::string bytes : {"\x1b[2J", "\xc2\x9b", "\xe2\x82", "\xe2\x82z", "a\rb", "\xff"})
    BOOST_TEST(shown(bytes) == printable(bytes));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
