#include "config/cluster_plan.hpp"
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

BOOST_AUTO_TEST_CASE(nodes_keep_their_order_need_no_key_and_inherit_from_hosts) {
  const auto plan = read_cluster_plan(dir.write(
      "c.ini",
      "\xEF\xBB\xBF[node.gpu2.lan]\r\n[Node.gpu1]\r\nHost = me@x ; comment\r\ngpus = 2, 10\r\n"
      "env = B=2\r\nhome = /h\r\n[hosts]\r\nhome = homes\r\nenv = A=1\r\n"));
  BOOST_TEST_REQUIRE(plan.nodes.size() == 2U);
  BOOST_TEST(plan.nodes[0].place.host == "gpu2.lan");
  BOOST_TEST(plan.nodes[0].place.home == dir / "homes");
  BOOST_TEST(plan.nodes[1].place.host == "me@x");
  BOOST_TEST(plan.nodes[1].place.home == "/h");
  BOOST_TEST(plan.nodes[1].place.env.size() == 2U);
  BOOST_TEST(plan.nodes[1].agent_options ==
             (std::vector<std::string>{"--name=gpu1", "--gpus=2,10"}));
}

BOOST_AUTO_TEST_CASE(a_bad_node_is_refused_with_its_line) {
  for (const auto& row : std::vector<std::pair<std::string, std::string>>{
           {"[node]\nhost = a", "c.ini:1: a node's section is [node.NAME]"},
           {"[node.a;b]", "[node.NAME]"},
           {"[node.a]\ngpus = 1,1", "each GPU once"},
           {"[node.a]\ncpus = -1", "c.ini:2"},
           {"[node.a]\naddress = gpu1", "an IP address"},
           {"[node.a]\nresources = disk", "NAME=N"},
       })
    BOOST_TEST(refused([&] { read_cluster_plan(dir.write("c.ini", row.first)); }, row.second));
}

BOOST_AUTO_TEST_SUITE_END()
