// What earlier releases have stored must open for ever. Each numbered folder in tests/formats holds
// what a supervisor and its job left when they were killed after the checkpoint of step 40, and the
// model that the same job reaches undisturbed. A new format version adds a folder, and changes
// none.

#include "tests/integration/toy_cluster.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <boost/test/data/test_case.hpp>
#include <boost/test/unit_test.hpp>

namespace troupe::testing {
namespace {

struct stored_run : toy_cluster {
  void unpack(const std::string& version) const {
    const auto source = std::filesystem::path(TROUPE_SOURCE_DIR) / "tests/formats" / version;
    for (const auto& file : std::filesystem::recursive_directory_iterator(source))
      if (file.is_regular_file())
        folder.write(file.path().lexically_relative(source).string(),
                     boost::replace_all_copy(read_file(file), "@FOLDER@", folder.path().string()));
  }

  void check_goes_on_from_step_40() const {
    event_follower events(folder / "out");
    BOOST_TEST(events.next("ranked")["step"] == 40);
    BOOST_TEST(events.next("finished")["state"] == "completed");
    BOOST_TEST(largest_difference(read_safetensors(read_file(folder / "out/model.safetensors")),
                                  read_safetensors(read_file(folder / "model.safetensors"))) <
               1e-5);
  }
};

const std::array stored_versions{"1", "2"};

} // namespace

BOOST_FIXTURE_TEST_SUITE(stored_formats, stored_run)

BOOST_DATA_TEST_CASE(a_checkpoint_resumes, boost::unit_test::data::make(stored_versions), version) {
  unpack(version);
  must_run({"run", "job.ini", "--out", "out", "--resume"});
  check_goes_on_from_step_40();
}

// Three workers with a sharded optimizer have stored it, for the job of folder 2.
BOOST_AUTO_TEST_CASE(a_checkpoint_with_a_manifest_of_version_2_resumes_from_its_store_alone) {
  unpack("2");
  unpack("store-2");
  std::filesystem::remove_all(folder / "out");
  must_run({"run", "job.ini", "--out", "out", "--resume", "--set", "job.checkpoints=store"});
  check_goes_on_from_step_40();
}

BOOST_DATA_TEST_CASE(a_supervisor_adopts_its_state, boost::unit_test::data::make(stored_versions),
                     version) {
  unpack(version);
  start_nodes(1, {"--state", "state"});
  BOOST_TEST(status("1")["state"] == "completed");
  check_goes_on_from_step_40();
  BOOST_TEST(status("2")["generation"] == 2);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
