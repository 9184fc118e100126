// What others can see of a TCP link, and do to it. All of it stays on loopback.
#include "net/tcp.hpp"
#include "tests/comm/thread_world.hpp"

#include <boost/test/unit_test.hpp>

#include <fcntl.h>
#include <filesystem>
#include <future>
#include <net/if.h>
#include <poll.h>
#include <set>
#include <sys/ioctl.h>
#include <sys/socket.h>

namespace troupe::testing {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view telltale = "a gradient that is nobody else's business";

unique_fd connect_to(const std::string& address) {
  auto socket = tcp_connect(parse_endpoint(address), std::chrono::steady_clock::now() + 1min);
  ::fcntl(socket.get(), F_SETFL, 0);
  return socket;
}

std::set<int> open_sockets() {
  std::set<int> sockets;
  std::error_code closed_meanwhile;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    if (entry.is_socket(closed_meanwhile))
      sockets.insert(std::stoi(entry.path().filename()));
  return sockets;
}

/// Two members on threads. Rank 1 gets keys of its own, so that a test can mislead it.
struct linked_pair {
  explicit linked_pair(link_settings links = {}) : settings(links) {
    leading = std::async(std::launch::async, [this] { first->connect(keys); });
    address = keys->get("tcp/address 0");
  }
  ~linked_pair() { first->abort(); }

  std::shared_ptr<communicator> make(int rank, const std::string& key = "the key") const {
    return make_communicator(
        {.kind = backend::tcp, .rank = rank, .size = 2, .links = settings, .cluster_key = key});
  }

  std::shared_ptr<rendezvous> keys_with(const std::string& where, const std::string& secret) const {
    auto own = std::make_shared<local_rendezvous>();
    own->put("tcp/address 0", where);
    own->put("tcp/secret", secret.empty() ? keys->get("tcp/secret") : secret);
    return own;
  }

  void join(const std::string& where) {
    second->connect(keys_with(where, ""));
    leading.get();
  }

  /// Whether what rank 0 broadcasts arrives.
  bool carries_telltale() const {
    const std::vector<char> text(telltale.begin(), telltale.end());
    const auto arrived = host_buffer(std::vector<char>(text.size()));
    first->start_broadcast(host_buffer(text), 0);
    second->start_broadcast(arrived, 0);
    second->wait();
    first->wait();
    return std::ranges::equal(arrived.as<char>(), text);
  }

  link_settings settings;
  std::shared_ptr<local_rendezvous> keys = std::make_shared<local_rendezvous>();
  std::shared_ptr<communicator> first = make(0);
  std::shared_ptr<communicator> second = make(1);
  std::future<void> leading;
  std::string address;
};

/// Passes one connection on to `address` until it ends, and returns all that went either way.
std::string capture(const unique_fd& port, const std::string& address, std::atomic<bool>& alters) {
  pollfd waiting{port.get(), POLLIN, 0};
  ::poll(&waiting, 1, -1);
  const std::array ends{tcp_accept(port.get()), connect_to(address)};
  std::array<pollfd, 2> watched{{{ends[0].get(), POLLIN, 0}, {ends[1].get(), POLLIN, 0}}};
  std::string seen;
  while (::poll(watched.data(), watched.size(), -1) > 0) {
    const size_t from = watched[0].revents != 0 ? 0 : 1;
    std::array<char, 4096> bytes{};
    const auto count = ::read(ends[from].get(), bytes.data(), bytes.size());
    if (count <= 0)
      break;
    seen.append(bytes.data(), count);
    if (from == 1 && alters.exchange(false))
      bytes[count - 1] ^= 1;
    ::send(ends[1 - from].get(), bytes.data(), count, MSG_NOSIGNAL);
  }
  return seen;
}

void set_loopback(bool up) {
  const unique_fd socket(::socket(AF_INET, SOCK_DGRAM, 0));
  ifreq request{};
  std::ranges::copy(std::string_view("lo"), request.ifr_name);
  request.ifr_flags = up ? IFF_UP : 0;
  if (::ioctl(socket.get(), SIOCSIFFLAGS, &request) != 0)
    throw_errno("cannot switch loopback");
}

bool can_make_namespace(boost::unit_test::test_unit_id) {
  return std::async(std::launch::async, [] { return ::unshare(CLONE_NEWNET) == 0; }).get();
}

} // namespace

BOOST_AUTO_TEST_SUITE(tcp_links)

BOOST_AUTO_TEST_CASE(a_capture_shows_the_tensors_only_if_encryption_is_turned_off) {
  for (const auto links : {link_settings{}, link_settings{.encrypts = false}}) {
    linked_pair pair(links);
    const auto port = tcp_listen({"127.0.0.1", 0});
    std::atomic<bool> alters = false;
    auto seen = std::async(std::launch::async, [&] { return capture(port, pair.address, alters); });
    pair.join(to_string(local_endpoint(port.get())));
    BOOST_TEST(pair.carries_telltale());
    pair.second->close();
    const auto bytes = seen.get();
    BOOST_TEST(bytes.size() > telltale.size());
    BOOST_TEST((bytes.find(telltale) == std::string::npos) == links.encrypts);
  }
}

BOOST_AUTO_TEST_CASE(a_bit_that_is_altered_on_the_way_breaks_the_link) {
  linked_pair pair;
  const auto port = tcp_listen({"127.0.0.1", 0});
  std::atomic<bool> alters = false;
  [[maybe_unused]] const auto seen =
      std::async(std::launch::async, [&] { return capture(port, pair.address, alters); });
  pair.join(to_string(local_endpoint(port.get())));
  alters = true;
  BOOST_CHECK_THROW(pair.carries_telltale(), communication_error);
  BOOST_TEST(!alters);
  pair.second->close();
}

BOOST_AUTO_TEST_CASE(callers_without_the_key_or_of_another_generation_change_nothing) {
  for (const bool encrypts : {true, false}) {
    const auto before = open_sockets();
    linked_pair pair({encrypts});
    {
      const auto silent = connect_to(pair.address);
      write_all(connect_to(pair.address).get(), "GET / HTTP/1.0\r\n\r\n", "cannot probe");
      for (const auto& [key, secret] : {std::pair("another key", ""), {"the key", "an old secret"}})
        BOOST_CHECK_THROW(pair.make(1, key)->connect(pair.keys_with(pair.address, secret)),
                          communication_error);
      BOOST_TEST((pair.leading.wait_for(0s) == std::future_status::timeout));
      pair.join(pair.address);
    }
    BOOST_TEST(pair.carries_telltale());
    BOOST_CHECK_THROW(connect_to(pair.address), std::runtime_error);

    // Only the two ends of the link are left, and no program that a model starts gets them.
    auto left = open_sockets();
    std::erase_if(left, [&](int socket) { return before.contains(socket); });
    BOOST_TEST(left.size() == 2U);
    for (const int socket : left)
      BOOST_TEST((::fcntl(socket, F_GETFD) & FD_CLOEXEC) != 0);
  }
}

BOOST_AUTO_TEST_CASE(a_peer_that_is_slow_to_read_is_not_silent) {
  linked_pair pair({.silence_ms = 1000});
  pair.join(pair.address);
  const auto large = [] { return host_buffer(std::vector<char>(size_t{64} << 20U)); };
  pair.first->start_broadcast(large(), 0);
  std::this_thread::sleep_for(3s);
  pair.second->start_broadcast(large(), 0);
  BOOST_CHECK_NO_THROW(pair.first->wait());
  BOOST_CHECK_NO_THROW(pair.second->wait());
}

BOOST_AUTO_TEST_CASE(a_link_that_drops_everything_is_noticed_by_sender_and_receiver,
                     *boost::unit_test::precondition(can_make_namespace)) {
  const auto errors =
      std::async(std::launch::async, [] {
        if (::unshare(CLONE_NEWNET) != 0) // For this thread, and those that it starts.
          throw_errno("cannot make a network namespace");
        set_loopback(true);
        linked_pair pair({.silence_ms = 1000});
        pair.join(pair.address);
        set_loopback(false);
        std::vector<std::string> found;
        for (const auto& member : {pair.first, pair.second}) {
          const std::vector<buffer> none(2);
          collective operation{
              .kind = collective_kind::send_receive, .sent = none, .received = none};
          (member->rank() == 0 ? operation.sent[1] : operation.received[0]) =
              host_buffer(std::vector<char>(size_t{64} << 20U));
          try {
            member->run(operation);
          } catch (const communication_error& error) {
            found.emplace_back(error.what());
          }
        }
        return found;
      }).get();
  BOOST_TEST(errors == (std::vector<std::string>{
                           "cannot reach rank 1 over TCP: its host has not answered for 1 s",
                           "cannot reach rank 0 over TCP: its host has not answered for 1 s"}),
             boost::test_tools::per_element());
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
