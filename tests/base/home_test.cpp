#include "base/errors.hpp"
#include "base/home.hpp"
#include "base/host_probe.hpp"
#include "net/supervisor_record.hpp"
#include "tests/support/temp_dir.hpp"

#include <boost/test/unit_test.hpp>
#include <fcntl.h>
#include <future>
#include <sys/file.h>

using namespace troupe;
namespace fs = std::filesystem;

namespace {

constexpr auto private_file = fs::perms::owner_read | fs::perms::owner_write;

std::string key_or_error(std::string_view bytes, fs::perms mode = private_file) {
  const testing::temp_dir home;
  fs::permissions(home.write("cluster.key", bytes), mode);
  try {
    return load_cluster_key(home.path()).bytes;
  } catch (const input_error& error) {
    return error.what();
  }
}

} // namespace

BOOST_AUTO_TEST_CASE(endpoints_are_read_and_written_alike) {
  for (const std::string text : {"127.0.0.1:0", "node-7.example:65535", "[::1]:7400"})
    BOOST_TEST(to_string(parse_endpoint(text)) == text);
  BOOST_TEST(parse_endpoint("[::1]:7400").host == "::1");
  for (const auto* text : {"", "host", "host:", ":80", "h:65536", "h:-1", "h:8x", "::1:80", "[::1]",
                           "a b:80", "tcp://h:80"})
    BOOST_CHECK_THROW(parse_endpoint(text), input_error);
}

BOOST_AUTO_TEST_CASE(those_who_race_to_make_the_key_get_the_same_private_one) {
  const testing::temp_dir folder;
  const auto home = folder / "new/home";
  std::vector<std::future<cluster_key>> keys(8);
  for (auto& key : keys)
    key = std::async(std::launch::async, load_cluster_key, home);
  const auto first = load_cluster_key(home).bytes;
  BOOST_TEST(first.size() == 64U);
  for (auto& key : keys)
    BOOST_TEST(key.get().bytes == first);
  BOOST_CHECK(fs::status(home / "cluster.key").permissions() == private_file);
  BOOST_TEST(std::distance(fs::directory_iterator(home), {}) == 1);
  BOOST_TEST(load_cluster_key(folder / "other").bytes != first);
}

BOOST_AUTO_TEST_CASE(a_copied_key_may_have_any_line_ending) {
  for (const auto* bytes : {"abc", "abc\n", "abc\r\n", "\xEF\xBB\xBF\x61\x62\x63 \n\n"})
    BOOST_TEST(key_or_error(bytes) == "abc");
}

BOOST_AUTO_TEST_CASE(a_key_that_protects_nothing_is_refused_with_the_mend) {
  BOOST_TEST(key_or_error("\n").find("is empty; copy") != std::string::npos);
  BOOST_TEST(key_or_error("abc", private_file | fs::perms::group_read).find("chmod 600") !=
             std::string::npos);
  BOOST_TEST(key_or_error(std::string(5000, 'x')).find("4096 bytes") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(only_a_private_folder_stands_in_for_a_home) {
  const testing::temp_dir folder;
  const auto home = folder.write("a-file", "");
  const auto key = load_cluster_key(home).bytes;
  BOOST_TEST(load_cluster_key(home).bytes == key);
  const auto stand_in = find_cluster_key(home).value().parent_path();
  fs::permissions(stand_in, fs::perms::all);
  BOOST_TEST(!find_cluster_key(home).has_value());
  fs::remove_all(stand_in);
}

BOOST_AUTO_TEST_CASE(a_supervisor_is_listed_for_as_long_as_its_record_is_held) {
  const testing::temp_dir home;
  BOOST_TEST(live_supervisors(home.path()).empty());
  const auto dead =
      home.write("supervisors/x", "troupe-supervisor 1 " + host_name() + " 7 ::1 9\n");
  {
    const supervisor_record record(home.path(), {"0.0.0.0", 7001});
    const auto live = live_supervisors(home.path());
    BOOST_REQUIRE(live.size() == 1U);
    BOOST_TEST(to_string(live[0].address) == "127.0.0.1:7001");
    BOOST_TEST(live[0].pid == ::getpid());
    BOOST_TEST(!fs::exists(dead));
  }
  BOOST_TEST(fs::is_empty(home / "supervisors"));
}

BOOST_AUTO_TEST_CASE(of_other_hosts_only_reachable_supervisors_are_listed) {
  const testing::temp_dir home;
  std::vector<unique_fd> locks;
  for (const auto* text : {"troupe-supervisor 1 far 7 0.0.0.0 1", "troupe-supervisor 2 far 7 far 2",
                           "troupe-supervisor 1 far 7 127.0.0.1 3", "junk"}) {
    const auto file = home.write("supervisors/" + std::to_string(locks.size()), text);
    locks.emplace_back(::open(file.c_str(), O_RDWR));
    BOOST_REQUIRE(::flock(locks.back().get(), LOCK_EX) == 0);
  }
  const auto live = live_supervisors(home.path());
  BOOST_REQUIRE(live.size() == 1U);
  BOOST_TEST(to_string(live[0].address) == "far:1");

  locks.clear();
  BOOST_TEST(live_supervisors(home.path()).empty());
  BOOST_TEST(fs::exists(home / "supervisors/0"));
}
