#include "tests/models/model_runs.hpp"

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(cnn, model_runs)

BOOST_AUTO_TEST_CASE(the_shipped_job_learns_clothes_and_predict_finds_the_same_accuracy) {
  train(shipped("cnn.ini"), "out", {"job.steps=60", "optimizer.warmup-steps=10", "job.workers=2"});
  BOOST_TEST(score_of("out", "accuracy") > 0.75);
  const std::string files = "/usr/share/datasets/fashion-mnist/t10k-";
  const auto result = run({"predict", "out", files + "images-idx3-ubyte.gz", "--labels",
                           files + "labels-idx1-ubyte.gz"});
  BOOST_TEST(lines_of(result.out).size() == 10001U);
  BOOST_TEST(std::abs(number_after(result.err, "accuracy ") - score_of("out", "accuracy")) < 3e-4);
}

BOOST_AUTO_TEST_CASE(batch_norm_has_the_same_bits_on_any_number_of_workers_in_exact_mode) {
  train("job.ini", "one", {"job.model=cnn", "job.exact=true", "job.shards=4"});
  train("job.ini", "three", {"job.model=cnn", "job.exact=true", "job.shards=4", "job.workers=3"});
  BOOST_TEST((read_file(folder / "one/model.safetensors") ==
              read_file(folder / "three/model.safetensors")));
  BOOST_TEST((tensor_bytes("one", "norm2.running_mean") != std::string(32 * sizeof(float), '\0')));
}

BOOST_AUTO_TEST_CASE(colours_may_come_first_or_last) {
  constexpr uint32_t count = 256;
  constexpr uint32_t pixels = 5 * 6;
  std::vector<uint8_t> first(size_t{count} * 3 * pixels);
  auto last = first;
  for (size_t at = 0; at < first.size(); ++at) {
    const auto sample = at / pixels / 3;
    first[at] = last[(sample * pixels + at % pixels) * 3 + at / pixels % 3] =
        static_cast<uint8_t>(at * at % 251);
  }
  folder.write("first", idx_bytes({count, 3, 5, 6}, first));
  folder.write("last", idx_bytes({count, 5, 6, 3}, last));
  for (const std::string name : {"first", "last"})
    train("job.ini", name + "-out",
          {"job.model=cnn", "job.steps=2", "data.train=" + name, "data.test=" + name,
           "data.test-labels=train-labels"});
  BOOST_TEST(std::abs(score_of("first-out", "loss") - score_of("last-out", "loss")) < 1e-5);
  check_refused({"predict", "first-out", "last"},
                "shape [5, 6, 3], but the model's have [3, 5, 6]");
}

BOOST_AUTO_TEST_CASE(data_that_is_no_image_is_refused) {
  folder.write("rows", idx_bytes({256, 7}, std::vector<float>(size_t{256} * 7)));
  check_job_refused("job.ini",
                    {"job.model=cnn", "data.train=rows", "data.test=", "data.test-labels="},
                    "use the model mlp");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
