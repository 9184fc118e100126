#include "config/cluster_settings.hpp"
#include "tests/config/settings_fixture.hpp"

using namespace troupe;
using testing::refused;

BOOST_FIXTURE_TEST_SUITE(cluster, testing::settings_fixture)

BOOST_AUTO_TEST_CASE(a_file_in_the_dialect_of_caf_is_taken_as_it_is) {
  const auto cluster = parse_cluster(read(
      "; written for CAF\n[scheduler]\npolicy='sharing'\nmax-threads=2\nenable-profiling=false\n"
      "[middleman]\nenable-automatic-connections=false\nheartbeat-interval=200ms\n"
      "connection-timeout=3s\n[logger]\nfile-format=\"%m ; %n\"\n"
      "[supervisor]\naddress=\"[::1]:4242\"\n"));
  BOOST_TEST(cluster.supervisor == "[::1]:4242");
  BOOST_TEST(cluster.heartbeat_interval.count() == 200);
  BOOST_TEST(cluster.connection_timeout.count() == 3000);
  BOOST_TEST_REQUIRE(cluster.caf.size() == 3U);
  BOOST_TEST(cluster.caf[0].key == "scheduler.policy");
  BOOST_TEST(std::get<caf_option::word>(cluster.caf[0].value).text == "sharing");
  BOOST_TEST(std::get<int64_t>(cluster.caf[1].value) == 2);
  BOOST_TEST(std::get<std::string>(cluster.caf[2].value) == "%m ; %n");
}

BOOST_AUTO_TEST_CASE(unsafe_and_senseless_settings_are_refused_with_the_reason) {
  for (const auto& row : std::vector<std::pair<std::string, std::string>>{
           {"[middleman]\nenable-automatic-connections=true", "opens a port on every interface"},
           {"[middleman]\nheartbeat-interval=0", "from 10 ms"},
           {"[middleman]\nheartbeat-interval=500",
            "job.ini:2: middleman.connection-timeout (10 s)"},
           {"[middleman]\nconnection-timeout=600ms", "at least twice"},
           {"[middleman]\nnetwork-backend='testing'", "unknown key"},
           {"[scheduler]\npolicy='testing'", "sharing or stealing"},
           {"[supervisor]\naddress=head", "HOST:PORT"},
           {"[supervisor]\naddress=head:", "HOST:PORT"},
           {"[supervisor]\naddress=head:70000", "HOST:PORT"},
           {"[job]\nmodel=mlp", "unknown section \"job\""},
       })
    BOOST_TEST(refused([&] { parse_cluster(read(row.first)); }, row.second));
}

BOOST_AUTO_TEST_SUITE_END()
