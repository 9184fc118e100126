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

BOOST_AUTO_TEST_CASE(weights_that_would_mean_something_else_for_this_data_are_refused) {
  const auto write = [&](const std::string& name, const std::string& header,
                         const std::string& first) {
    std::string rows = header + "\n";
    for (int row = 0; row < 20; ++row)
      rows += std::to_string(row) + ",0.5," + (row % 2 == 0 ? first : "oak") + "\n";
    folder.write(name, rows);
  };
  write("trees", "a,b,label", "ash");
  write("swapped", "b,a,label", "ash");
  write("renamed", "a,b,label", "white ash");
  folder.write("table.ini", "[job]\nmodel = mlp\nsteps = 1\n[data]\ntrain = trees\n");
  BOOST_TEST(holds(must_run(words_for("table.ini", "donor", {})),
                   "data: 20 samples of 2 numbers, in 2 classes"));
  check_job_refused("table.ini", {"job.init=donor", "data.train=swapped"},
                    "\"b\" is number 1 there and 0 here");
  check_job_refused("table.ini", {"job.init=donor", "data.train=renamed"},
                    "\"oak\" is number 1 there and 0 here");
  train("table.ini", "out", {"job.init=donor", "data.train=renamed", "job.init-skip=fc2"});

  folder.write("times", "t,label\n1700000000,ash\n1700000090,oak\n");
  check_job_refused("table.ini", {"data.train=times"},
                    "feature 0 (counting from 0) varies by only 90");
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
