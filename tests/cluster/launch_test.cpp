// `up` and `down`, on this machine and over ssh.

#include "tests/cluster/tools.hpp"
#include "tests/commands/checks.hpp"
#include "tests/integration/toy_cluster.hpp"
#include "tests/support/reserved_port.hpp"

#include <fmt/format.h>

#include <csignal>

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

struct described_cluster : toy_cluster {
  described_cluster() { env["TROUPE_SUPERVISOR"] = port.address(); }

  void describe(const std::string& rest) const {
    folder.write("cluster.ini", "[supervisor]\naddress = " + port.address() + "\n" + rest);
  }

  command_result up() const { return run({"up", "--config-file=cluster.ini"}); }
  command_result down() const { return run({"down", "--config-file=cluster.ini"}); }

  std::vector<std::string> node_names() const {
    std::vector<std::string> names;
    for (const auto& node : json(status()["nodes"]))
      names.push_back(node["name"]);
    return names;
  }

  /// Starts a server that lets this user in with a new key, and describes it as the host `far`.
  void start_sshd() {
    for (const auto* key : {"host-key", "user-key"})
      must_succeed({tool("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key});
    if (::getuid() == 0)
      fs::create_directories("/run/sshd"); // As the service does when it starts.
    const auto in = folder.path().string();
    folder.write("sshd.conf", fmt::format("ListenAddress {0}\nHostKey {1}/host-key\nPidFile none\n"
                                          "AuthorizedKeysFile {1}/user-key.pub\nStrictModes no\n"
                                          "AuthenticationMethods publickey\nUsePAM yes\n",
                                          ssh_port.address(), in));
    folder.write("ssh.conf", fmt::format("Host far\nHostName 127.0.0.1\nPort {0}\n"
                                         "IdentityFile {1}/user-key\nIdentitiesOnly yes\n"
                                         "UserKnownHostsFile {1}/known\nStrictHostKeyChecking no\n",
                                         ssh_port.number(), in));
    auto& server = start_with({.argv = {tool("sshd"), "-D", "-e", "-f", folder / "sshd.conf"}});
    wait_until(
        "sshd to listen", [&] { return contains(server.err(), "Server listening"); },
        [&] { return server.transcript(); });
    sshd = &server;
  }

  reserved_port port;
  reserved_port ssh_port;
  child_process* sshd = nullptr;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(launch, described_cluster)

BOOST_AUTO_TEST_CASE(the_shipped_file_comes_up_trains_and_goes_down_with_a_checkpoint) {
  auto shipped = read_file(TROUPE_SOURCE_DIR "/config/cluster.ini");
  folder.write("cluster.ini", shipped.replace(shipped.find(":7447"), 5, ":" + port.number()));
  const auto started = up();
  BOOST_TEST_REQUIRE(started.status == 0, started.err);
  BOOST_TEST(node_names() == (std::vector<std::string>{"a", "b"}));
  auto job = submit({{"job.workers", "2"}}, {"--config-file", "cluster.ini"});
  BOOST_TEST(job.trains_on(2)["backend"] == "tcp");
  BOOST_TEST(holds(up().out, "node b had joined already"));
  job.steps_on();

  BOOST_TEST(down().status == 0);
  wait_for_no_descendants();
  BOOST_TEST(job.events.all("checkpoint").back()["step"] == job.events.all("step").back()["step"]);
  BOOST_TEST(job.events.all("lost").empty());
  BOOST_TEST(down().status == 0);
}

BOOST_AUTO_TEST_CASE(down_fails_and_names_the_steps_that_it_could_not_save) {
  use_faulty_disk();
  describe("[node.a]\nhost = localhost\n");
  BOOST_TEST_REQUIRE(up().status == 0);
  auto job = submit({{"job.workers", "1"}});
  job.steps_on();
  job.steps_on();
  order("full-disk");
  const auto ended = down();
  wait_until_fired("full-disk");
  BOOST_TEST(ended.status == 1);
  BOOST_TEST(contains(ended.out + ended.err, "steps 1 to "), ended.out + ended.err);
  wait_for_no_descendants();
}

BOOST_AUTO_TEST_CASE(up_names_the_node_that_failed_and_starts_only_what_is_missing) {
  describe("[node.a]\nhost = localhost\n[node.b]\nhost = localhost\ntroupe = /no/such/troupe\n");
  const auto partly = up();
  BOOST_TEST(partly.status == 1);
  BOOST_TEST(holds(partly.out, "1 of 2 nodes up"));
  BOOST_TEST(holds(partly.err, "node b on localhost did not join: /no/such/troupe cannot be run"));

  describe("[node.a]\nhost = localhost\n[node.b]\nhost = localhost\ncpus = 1.5\n"
           "resources = disk=2\n");
  const auto mended = up();
  BOOST_TEST(mended.status == 0);
  BOOST_TEST(holds(mended.out, "node a had joined already"));
  BOOST_TEST(status()["nodes"][1]["cpus"] == 1.5);
  BOOST_TEST(status()["nodes"][1]["resources"]["disk"] == 2);
}

BOOST_AUTO_TEST_CASE(up_brings_a_killed_supervisor_back_to_its_job) {
  describe("state = state\n[node.a]\nhost = localhost\n");
  BOOST_TEST_REQUIRE(up().status == 0);
  auto job = submit({{"job.workers", "2"}});
  job.trains_on(2);
  const auto is_supervisor = [](int pid) {
    return contains(read_file(fmt::format("/proc/{}/cmdline", pid)), "--listen=");
  };
  const auto processes = live_descendants();
  const auto found = std::ranges::find_if(processes, is_supervisor);
  BOOST_TEST_REQUIRE((found != processes.end()));
  send_signal(*found, SIGKILL);
  wait_for_death(*found);

  BOOST_TEST(up().status == 0);
  job.events.next("adopted");
  job.steps_on();
  BOOST_TEST(job.events.all("ranked").size() == 1U);
}

BOOST_AUTO_TEST_CASE(after_down_and_up_a_job_goes_on_from_its_step_on_all_nodes) {
  describe("state = state\n[node.a]\nhost = localhost\n[node.b]\nhost = localhost\n");
  BOOST_TEST_REQUIRE(up().status == 0);
  auto job = submit({{"job.workers", "2"}});
  job.steps_on();
  BOOST_TEST(down().status == 0);
  job.events.skip_to_end();
  BOOST_TEST(up().status == 0);
  BOOST_TEST(job.trains_on(2)["backend"] == "tcp");
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(a_host_that_has_another_key_keeps_it) {
  fs::permissions(folder.write("other/cluster.key", "of another cluster\n"),
                  fs::perms::owner_read | fs::perms::owner_write);
  describe("[node.a]\nhost = localhost\nhome = other\n");
  const auto refused = up();
  BOOST_TEST(refused.status == 1);
  BOOST_TEST(holds(refused.err, "holds another key"));
  BOOST_TEST(read_file(folder / "other/cluster.key") == "of another cluster\n");
}

BOOST_AUTO_TEST_CASE(a_bad_file_starts_nothing) {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "a [node.NAME] section"},
           {"[node.a]\nhots = x\n", "cluster.ini:4: unknown key"},
           {"[node.a]\nhost = -oProxyCommand=x\n", "a host's name"},
           {"[node.a]\nhost = localhost\nenv = LOUD\n", "NAME=VALUE"}}) {
    describe(text);
    const auto refused = up();
    BOOST_TEST(refused.status == 2);
    BOOST_TEST(holds(refused.err, cause));
  }
  BOOST_TEST(live_descendants().empty());
}

BOOST_AUTO_TEST_CASE(an_agent_can_start_before_its_supervisor) {
  auto& agent = start({"agent", "--name", "early"});
  wait_until("the agent to try", [&] { return contains(agent.err(), "trying again"); });
  start({"supervisor", "--listen", port.address()});
  BOOST_TEST(holds(agent.wait_for_line("joined"), "as node early"));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_CASE(ssh, described_cluster) {
  if (tool("sshd").empty() || tool("ssh").empty())
    return skip("the ssh test needs openssh-server; TROUPE_SSHD=ON bin/test installs it");
  start_sshd();
  describe(fmt::format("[hosts]\nssh = ssh -F {0}/ssh.conf\n"
                       "[node.far]\nhome = far's home\nenv = TEST_FAULTS={0}/faults 'NOTE=$(a b)'\n"
                       "[node.near]\nhost = localhost\n",
                       folder.path().string()));
  const auto started = up();
  BOOST_TEST_REQUIRE(started.status == 0, started.err << sshd->transcript());
  BOOST_TEST(holds(sshd->err(), "Accepted publickey"));
  BOOST_TEST(read_file(folder / "far's home/cluster.key") ==
             read_file(folder / "home/cluster.key"));

  auto job = submit({{"job.workers", "2"}});
  const int far_worker = pids_of(job.trains_on(2))[0];
  const auto environment = read_file(fmt::format("/proc/{}/environ", far_worker));
  BOOST_TEST(holds(environment, "SSH_CONNECTION="));
  BOOST_TEST(holds(environment, "NOTE=$(a b)"));
  BOOST_TEST(down().status == 0);
  wait_for_death(far_worker);

  sshd->signal(SIGKILL);
  sshd->wait();
  const auto without = up();
  BOOST_TEST(without.status == 1);
  BOOST_TEST(holds(without.err, "node far on far did not join: ssh failed"));
  BOOST_TEST(holds(without.err, "Connection refused"));
}

} // namespace troupe::testing
