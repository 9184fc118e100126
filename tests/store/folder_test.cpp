#include "tests/store/stores.hpp"

#include <csignal>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(folder, folder_fixture)

BOOST_AUTO_TEST_CASE(what_a_killed_writer_leaves_is_listed_and_can_be_removed) {
  const auto store = open();
  store->put("step/piece", "old");
  const int writer = ::fork();
  if (writer == 0) {
    const rlimit little{1000, 1000};
    const rlimit none{};
    ::setrlimit(RLIMIT_FSIZE, &little);
    ::setrlimit(RLIMIT_CORE, &none);
    ::signal(SIGXFSZ, SIG_DFL);
    store->put("step/piece", random_bytes(5000));
    ::_exit(0);
  }
  int status = 0;
  BOOST_REQUIRE(::waitpid(writer, &status, 0) == writer);
  BOOST_REQUIRE(WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ);

  BOOST_TEST((store->get("step/piece") == "old"));
  const auto left = store->list("step/piece");
  BOOST_TEST(left.size() == 2U);
  store->remove(left);
  BOOST_TEST(std::filesystem::is_empty(root));
}

BOOST_AUTO_TEST_CASE(a_put_survives_the_removal_of_its_folders) {
  const auto store = open();
  auto pruner = std::async(std::launch::async, [&] {
    for (int round = 0; round < 30'000; ++round)
      store->remove({"a/b/other"});
  });
  do {
    store->put("a/b/piece", "x");
    BOOST_TEST((store->get("a/b/piece") == "x"));
    store->remove({"a/b/piece"});
  } while (pruner.wait_for(std::chrono::seconds(0)) == std::future_status::timeout);
  pruner.get();
}

BOOST_AUTO_TEST_CASE(a_place_that_cannot_be_a_folder_is_named) {
  const auto file = folder.write("file", "");
  const auto store = open_object_store(file);
  BOOST_TEST(holds(failure_of([&] { store->put("a", "x"); }), file.string() + "/a: Not a dir"));
}

BOOST_AUTO_TEST_CASE(a_bad_place_is_refused_without_its_password) {
  for (const auto* place : {"", "relative/folder", "s3://", "s3:///a", "s3://bucket/../a",
                            "s3://me:hunter2@host/bucket", "https://me:hunter2@host/bucket"})
    BOOST_TEST(!holds(failure_of([&] { open_object_store(place); }), "hunter2"));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
