// What a running cluster shows to those who lack its key.

#include "net/tcp.hpp"
#include "tests/commands/checks.hpp"
#include "tests/integration/toy_cluster.hpp"

#include <fmt/format.h>

#include <set>
#include <sys/socket.h>

namespace troupe::testing {
namespace {

using namespace std::string_literals;

unique_fd knock(const std::string& address, const std::string& bytes) {
  auto socket = tcp_connect(parse_endpoint(address), std::chrono::steady_clock::now() + patience);
  ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  return socket;
}

/// All that arrives until the other side hangs up.
std::string answer_on(const unique_fd& socket) {
  std::string answer;
  wait_until("the gate to hang up", [&] {
    char block[256];
    const auto count = ::recv(socket.get(), block, sizeof block, 0);
    answer.append(block, static_cast<size_t>(std::max<ssize_t>(count, 0)));
    return count == 0 || (count < 0 && errno != EAGAIN);
  });
  return answer;
}

std::chrono::milliseconds processor_time_of(int pid) {
  clockid_t clock{};
  timespec used{};
  BOOST_TEST_REQUIRE(
      (::clock_getcpuclockid(pid, &clock) == 0 && ::clock_gettime(clock, &used) == 0));
  return std::chrono::milliseconds(used.tv_sec * 1000 + used.tv_nsec / 1'000'000);
}

/// The addresses, in the kernel's hexadecimal, at which a process takes TCP or UDP.
std::multiset<std::string> listening_addresses_of(int pid) {
  std::set<std::string> sockets;
  std::error_code closed;
  for (const auto& entry : std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid)))
    sockets.insert(std::filesystem::read_symlink(entry, closed));
  std::multiset<std::string> addresses;
  for (const std::string table : {"tcp", "tcp6", "udp", "udp6"})
    for (const auto& line : lines_of(read_file("/proc/net/" + table))) {
      std::istringstream words(line);
      const std::vector<std::string> row{std::istream_iterator<std::string>(words), {}};
      if ((row.at(3) == "0A" || table[0] == 'u') && sockets.contains("socket:[" + row.at(9) + "]"))
        addresses.insert(row[1].substr(0, row[1].find(':')));
    }
  return addresses;
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(gate, toy_cluster)

BOOST_AUTO_TEST_CASE(strangers_reach_no_actor_spin_no_core_and_disturb_no_job) {
  start_nodes(1);
  order("slow");
  auto job = submit({{"job.workers", "2"}, {"job.log-every", "20"}});
  job.trains_on(2);

  auto stranger = options_for({"cancel", job.id});
  stranger.env["TROUPE_HOME"] = folder / "another-home";
  auto& wrong_key = start_with(stranger);
  BOOST_TEST(wrong_key.wait() == 2);
  BOOST_TEST(holds(wrong_key.err(), "key"));

  // The second is the header of CAF's own handshake, with a payload of 4 GiB to come.
  for (const auto& bytes :
       {"GET / HTTP/1.1\r\n\r\n"s, "\1\0\0\0\xff\xff\xff\xff"s + std::string(24, 0),
        std::string(4096, '\xff')})
    // CAF greets whoever reaches it with far more than a TLS alert.
    BOOST_TEST(answer_on(knock(address, bytes)).size() <= 7U);

  const auto began = std::chrono::steady_clock::now();
  const auto used_before = processor_time_of(supervisor->pid());
  std::vector<unique_fd> silent(200);
  std::ranges::generate(silent, [&] { return knock(address, ""); });
  BOOST_TEST(status(job.id)["state"] == "training");
  job.steps_on();
  for (const auto& socket : silent)
    BOOST_TEST(answer_on(socket) == "");
  BOOST_TEST((processor_time_of(supervisor->pid()) - used_before <
              (std::chrono::steady_clock::now() - began) / 2));

  job.steps_on();
  BOOST_TEST(job.events.all("ranked").size() == 1U);
}

BOOST_AUTO_TEST_CASE(by_default_nothing_listens_beyond_loopback) {
  auto& host = start({"run", write_job({{"job.workers", "1"}}), "--out", "out"});
  toy_job job{.id = "1", .events = event_follower(folder / "out")};
  job.trains_on(1);
  start_agent("b");
  must_run({"scale", "2"});
  BOOST_TEST(job.trains_on(2)["backend"] == "tcp");

  std::multiset<std::string> addresses;
  for (const int pid : live_descendants())
    addresses.merge(listening_addresses_of(pid));
  BOOST_TEST(listening_addresses_of(host.pid()).size() == 1U);
  BOOST_TEST(addresses.size() == 1U); // Workers close their ports once they are linked.
  BOOST_TEST(addresses.count("0100007F") == addresses.size());
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
