#pragma once

#include "model/files/weights_file.hpp"
#include "tests/commands/toy_job.hpp"

#include <cmath>

namespace troupe::testing {

/// Trains small jobs, each to its end and on one worker unless it says otherwise.
struct model_runs : toy_job {
  static arguments words_for(const std::string& job, const std::string& out,
                             const arguments& settings) {
    arguments words = {"run", job, "--out", out, "--set=job.workers=1", "--set=job.threads=1"};
    for (const auto& assignment : settings)
      words.push_back("--set=" + assignment);
    return words;
  }

  void train(const std::string& job, const std::string& out, const arguments& settings = {}) const {
    must_run(words_for(job, out, settings));
  }

  /// A refused job also leaves no folder in the way of the next try.
  void check_job_refused(const std::string& job, const arguments& settings,
                         const std::string& cause) const {
    check_refused(words_for(job, "refused", settings), cause);
    BOOST_TEST(!std::filesystem::exists(folder / "refused"));
  }

  double score_of(const std::string& out, const std::string& measure) const {
    return event_follower(folder / out).next("evaluated")[measure];
  }

  std::string tensor_bytes(const std::string& out, const std::string& name) const {
    const weights_file file(folder / out);
    const auto& entry = file.tensors().at(name);
    return std::string(file.bytes().substr(entry.offset, entry.bytes));
  }

  static std::string shipped(const std::string& name) {
    return TROUPE_SOURCE_DIR "/config/" + name;
  }
};

/// The number that follows `word` in `text`.
inline double number_after(const std::string& text, const std::string& word) {
  BOOST_TEST_REQUIRE(holds(text, word));
  return std::stod(text.substr(text.find(word) + word.size()));
}

} // namespace troupe::testing
