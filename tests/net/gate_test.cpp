#include "base/errors.hpp"
#include "net/gate.hpp"
#include "net/tcp.hpp"

#include <boost/test/unit_test.hpp>
#include <condition_variable>
#include <deque>
#include <fcntl.h>
#include <future>
#include <openssl/ssl.h>
#include <optional>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <thread>

using namespace troupe;
using namespace std::chrono_literals;

namespace {

constexpr std::chrono::milliseconds patience = 60s;
const cluster_key right_key{"the right key"};

bool becomes_readable(const unique_fd& socket) {
  pollfd ready{socket.get(), POLLIN, 0};
  return ::poll(&ready, 1, patience.count()) == 1;
}

/// Returns whether all of it went.
bool send_all(const unique_fd& socket, std::string_view bytes) {
  return ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) ==
         static_cast<ssize_t>(bytes.size());
}

/// Reads `count` bytes, or to the end of the stream.
std::string receive(const unique_fd& socket, size_t count = SIZE_MAX) {
  std::string bytes;
  for (char block[65536]; bytes.size() < count;) {
    if (!becomes_readable(socket))
      throw std::runtime_error("nothing came, and the connection stayed open");
    const auto got = ::read(socket.get(), block, std::min(sizeof block, count - bytes.size()));
    if (got <= 0)
      break;
    bytes.append(block, static_cast<size_t>(got));
  }
  return bytes;
}

std::string counting_bytes(size_t size) {
  std::string bytes;
  for (int i = 0; bytes.size() < size; ++i)
    bytes += std::to_string(i);
  return bytes;
}

/// Lowers the limit of open files for a scope.
struct file_limit {
  explicit file_limit(rlim_t limit) {
    ::getrlimit(RLIMIT_NOFILE, &before);
    const rlimit lower{limit, before.rlim_max};
    BOOST_REQUIRE(::setrlimit(RLIMIT_NOFILE, &lower) == 0);
  }
  ~file_limit() { ::setrlimit(RLIMIT_NOFILE, &before); }
  rlimit before{};
};

struct two_gates {
  two_gates() {
    address = server->listen({"127.0.0.1", 0}, [this](unique_fd plain) {
      const std::lock_guard lock(mutex);
      admitted.push_back(std::move(plain));
      changed.notify_all();
    });
  }

  /// The client's end and the server's.
  std::pair<unique_fd, unique_fd> connect() {
    auto near = client->connect(address, patience).plain;
    std::unique_lock lock(mutex);
    BOOST_REQUIRE(changed.wait_for(lock, patience, [&] { return !admitted.empty(); }));
    BOOST_REQUIRE(admitted.size() == 1U);
    auto far = std::move(admitted.front());
    admitted.clear();
    return {std::move(near), std::move(far)};
  }

  /// Checks that a real client gets through, and that no one else has.
  void check_only_real_clients_pass() {
    const auto [near, far] = connect();
    BOOST_TEST(send_all(near, "ping"));
    BOOST_TEST(receive(far, 4) == "ping");
    BOOST_TEST(send_all(far, "pong"));
    BOOST_TEST(receive(near, 4) == "pong");
  }

  unique_fd connect_bare() const {
    return tcp_connect(address, std::chrono::steady_clock::now() + patience);
  }

  void check_refusal(const endpoint& where, const char* words, bool wrong_key = false,
                     std::chrono::milliseconds timeout = patience) {
    BOOST_CHECK_EXCEPTION(
        client->connect(where, timeout), gate_error, [&](const gate_error& error) {
          BOOST_TEST(std::string(error.what()).find(words) != std::string::npos, error.what());
          return error.wrong_key() == wrong_key;
        });
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<unique_fd> admitted;
  std::optional<gate> server{right_key};
  std::optional<gate> client{right_key};
  endpoint address;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(the_gate, two_gates)

BOOST_AUTO_TEST_CASE(holders_of_the_key_talk_and_no_descriptor_survives_exec) {
  const auto inheritable = [] {
    int count = 0;
    for (int fd = 0; fd < 256; ++fd)
      count += static_cast<int>(::fcntl(fd, F_GETFD) == 0);
    return count;
  };
  client.reset();
  const int before = inheritable();
  client.emplace(right_key);
  client->listen({"127.0.0.1", 0}, [](unique_fd) {});
  check_only_real_clients_pass();
  const auto open = connect();
  BOOST_TEST(inheritable() == before);
  BOOST_TEST(client->connect(address, patience).local_address == "127.0.0.1");
}

BOOST_AUTO_TEST_CASE(big_transfers_arrive_whole_in_both_directions_at_once) {
  const auto [near, far] = connect();
  const auto bytes = counting_bytes(40 << 20);
  // Both are sent before either is read, which works only if the gates take what is written.
  BOOST_TEST(send_all(near, bytes));
  BOOST_TEST(send_all(far, bytes));
  BOOST_CHECK(receive(far, bytes.size()) == bytes);
  BOOST_CHECK(receive(near, bytes.size()) == bytes);
}

BOOST_AUTO_TEST_CASE(closing_either_end_delivers_what_was_sent_and_closes_the_other) {
  const auto bytes = counting_bytes(20 << 20);
  for (const bool client_closes : {true, false}) {
    auto [closing, reading] = connect();
    if (!client_closes)
      std::swap(closing, reading);
    BOOST_TEST(send_all(reading, "never read"));
    BOOST_TEST(send_all(closing, bytes));
    closing.reset();
    BOOST_CHECK(receive(reading) == bytes);
  }
}

BOOST_AUTO_TEST_CASE(a_gate_that_ends_passes_on_what_was_written_and_frees_its_port) {
  const auto [near, far] = connect();
  BOOST_TEST(send_all(far, "last words"));
  server.reset();
  BOOST_TEST(receive(near) == "last words");
  BOOST_TEST(receive(far) == "");
  BOOST_TEST(server.emplace(right_key).listen(address, [](unique_fd) {}).port == address.port);
}

BOOST_AUTO_TEST_CASE(a_peer_that_never_reads_is_closed_past_the_bound) {
  const auto [frozen, far] = connect();
  const std::string megabyte(1 << 20, 'x');
  int sent = 0;
  while (sent < 200 && send_all(far, megabyte))
    ++sent;
  BOOST_TEST(sent >= 64);
  BOOST_TEST(sent < 200);
  check_only_real_clients_pass();
}

BOOST_AUTO_TEST_CASE(a_wrong_key_is_told_how_to_get_the_right_one) {
  client.emplace(cluster_key{"another key"});
  check_refusal(address, "copy cluster.key", true);
  client.emplace(right_key);
  check_only_real_clients_pass();
}

BOOST_AUTO_TEST_CASE(tls_without_a_key_is_refused) {
  const auto socket = connect_bare();
  ::fcntl(socket.get(), F_SETFL, 0);
  SSL_CTX* context = SSL_CTX_new(TLS_client_method());
  SSL* session = SSL_new(context);
  SSL_set_fd(session, socket.get());
  BOOST_TEST(SSL_connect(session) != 1);
  SSL_free(session);
  SSL_CTX_free(context);
  check_only_real_clients_pass();
}

BOOST_AUTO_TEST_CASE(stray_bytes_are_hung_up_on) {
  for (const auto& bytes : {std::string("GET / HTTP/1.1\r\n\r\n"), std::string(32, '\xff')}) {
    const auto socket = connect_bare();
    BOOST_TEST(send_all(socket, bytes));
    BOOST_TEST(receive(socket).size() < 16U); // An alert at most.
  }
  check_only_real_clients_pass();
}

BOOST_AUTO_TEST_CASE(silent_connections_past_the_bound_do_not_lock_a_real_client_out) {
  const file_limit limit(600); // This makes the bound 150.
  const auto [near, far] = connect();
  std::vector<unique_fd> silent(200);
  for (auto& socket : silent)
    socket = connect_bare();
  check_only_real_clients_pass();
  pollfd oldest{silent.front().get(), POLLIN, 0};
  BOOST_TEST(::poll(&oldest, 1, 0) == 1);
  BOOST_TEST(send_all(near, "still here"));
  BOOST_TEST(receive(far, 10) == "still here");
}

BOOST_AUTO_TEST_CASE(a_silent_connection_is_closed_at_its_deadline) {
  BOOST_TEST(receive(connect_bare()) == "");
  check_only_real_clients_pass();
}

BOOST_AUTO_TEST_CASE(running_out_of_descriptors_spins_no_core_and_passes) {
  const unique_fd waiting(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  const auto probe = connect_bare();
  ::getpeername(probe.get(), reinterpret_cast<sockaddr*>(&peer), &size);
  {
    const file_limit none(0);
    BOOST_REQUIRE(::connect(waiting.get(), reinterpret_cast<sockaddr*>(&peer), size) == 0);
    BOOST_REQUIRE(!unique_fd(::dup(waiting.get())));
    const auto before = std::clock();
    std::this_thread::sleep_for(1s);
    BOOST_TEST(std::clock() - before < CLOCKS_PER_SEC / 10);
  }
  check_only_real_clients_pass();
}

BOOST_AUTO_TEST_CASE(each_reason_for_not_getting_through_has_its_own_message) {
  const auto other = tcp_listen({"127.0.0.1", 0});
  const auto where = local_endpoint(other.get());
  auto web_server = std::async(std::launch::async, [&] {
    becomes_readable(other);
    const auto socket = tcp_accept(other.get());
    send_all(socket, "HTTP/1.1 400 Bad Request\r\n\r\n");
    receive(socket);
  });
  check_refusal(where, "is not a troupe supervisor; check");
  web_server.get();
  check_refusal(where, "timed out", false, 100ms);

  BOOST_CHECK_THROW(client->listen(address, [](unique_fd) {}), input_error);
  server->stop_listening();
  check_refusal(address, "refused");
}

BOOST_AUTO_TEST_SUITE_END()
