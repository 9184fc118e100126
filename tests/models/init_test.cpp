#include "tests/models/model_runs.hpp"

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(first_weights, model_runs)

BOOST_AUTO_TEST_CASE(a_job_starts_from_a_file_a_run_or_a_checkpoint) {
  train("job.ini", "donor");
  const auto donor = read_file(folder / "donor/model.safetensors");
  const std::filesystem::path checkpoint =
      event_follower(folder / "donor").next("checkpoint")["path"].get<std::string>();
  for (const std::string from : {"donor/model.safetensors", "donor", checkpoint.c_str()}) {
    train("job.ini", "out", {"job.init=" + from, "optimizer.lr=0", "job.seed=5", "job.workers=2"});
    BOOST_TEST((read_file(folder / "out/model.safetensors") == donor), from);
    std::filesystem::remove_all(folder / "out");
  }
}

BOOST_AUTO_TEST_CASE(a_new_head_is_left_out_by_name) {
  train("job.ini", "donor");
  check_job_refused("job.ini", {"job.init=donor", "model.classes=12"},
                    "fc2.weight is [10, 8] there but [12, 8] in the model");
  check_job_refused("job.ini", {"job.init=donor", "job.init-skip=head"}, "names head");
  train("job.ini", "out",
        {"job.init=donor", "model.classes=12", "job.init-skip=fc2", "optimizer.lr=0"});
  BOOST_TEST((tensor_bytes("out", "fc1.weight") == tensor_bytes("donor", "fc1.weight")));
  BOOST_TEST(tensor_bytes("out", "fc2.bias").size() == 12 * sizeof(float));
}

BOOST_AUTO_TEST_CASE(a_resumed_job_keeps_its_progress_and_needs_the_file_no_more) {
  train("job.ini", "donor");
  train("job.ini", "whole", {"job.init=donor"});
  train("job.ini", "halves", {"job.init=donor", "job.steps=10"});
  std::filesystem::remove_all(folder / "donor");
  auto words = words_for("job.ini", "halves", {"job.init=donor"});
  words.emplace_back("--resume");
  must_run(words);
  BOOST_TEST((tensor_bytes("halves", "fc1.weight") == tensor_bytes("whole", "fc1.weight")));
}

BOOST_AUTO_TEST_CASE(a_file_that_is_missing_damaged_or_foreign_is_refused) {
  const auto whole =
      safetensors_header({{.name = "other", .type = "F32", .shape = {2}, .bytes = 8}}, {}) +
      std::string(8, '\0');
  folder.write("foreign", whole);
  folder.write("cut", whole.substr(0, whole.size() - 1));
  check_job_refused("job.ini", {"job.init=foreign"}, "fc2.bias; the model has no other");
  check_job_refused("job.ini", {"job.init=cut"}, "job.init: " + (folder / "cut").string());
  check_job_refused("job.ini", {"job.init=missing"}, "No such file");
  check_job_refused("job.ini", {"job.init-skip=fc2"}, "without job.init");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
