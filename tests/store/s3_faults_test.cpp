// A real server that dies or freezes.

#include "base/scope_exit.hpp"
#include "tests/store/stores.hpp"

namespace troupe::testing {
namespace {

/// More than the system's buffers hold, so that a frozen server stops it halfway.
constexpr size_t large_bytes = 16 << 20;

/// Returns once the put is stuck in the frozen server.
std::future<void> put_into_frozen(s3_server& server, object_store& store, std::string_view bytes,
                                  const std::stop_token& stop = {}) {
  server.freeze();
  auto put = std::async(std::launch::async, [&store, bytes, stop] { store.put("a", bytes, stop); });
  wait_until("the put has reached the server", [&] { return server.has_unread_request(); });
  return put;
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(s3, s3_fixture)

BOOST_AUTO_TEST_CASE(a_put_outlives_a_server_that_is_killed_during_it) {
  const auto store = open({.retry_time = patience});
  store->put("before", "kept");
  const auto bytes = random_bytes(large_bytes);
  auto put = put_into_frozen(server, *store, bytes);
  server.kill();
  BOOST_TEST((put.wait_for(std::chrono::seconds(0)) == std::future_status::timeout));
  server.restart();
  put.get();
  BOOST_TEST((store->get("a") == bytes));
  BOOST_TEST((store->get("before") == "kept"));
}

BOOST_AUTO_TEST_CASE(a_stop_ends_a_put_that_is_stuck_and_keeps_the_old_object) {
  const auto store = open({.silence = 2 * patience});
  store->put("a", "old");
  {
    const scope_exit thaw([&] { server.thaw(); });
    const auto bytes = random_bytes(large_bytes);
    std::stop_source source;
    auto put = put_into_frozen(server, *store, bytes, source.get_token());
    source.request_stop();
    BOOST_TEST((put.wait_for(patience) == std::future_status::ready));
    BOOST_CHECK_THROW(put.get(), interrupted);
  }
  BOOST_TEST((store->get("a") == "old"));
}

BOOST_AUTO_TEST_CASE(a_frozen_server_times_out) {
  const std::chrono::milliseconds brief(200);
  const auto store = open({.retry_time = brief, .silence = brief});
  server.freeze();
  const scope_exit thaw([&] { server.thaw(); });
  BOOST_TEST(holds(failure_of<std::runtime_error>([&] { store->get("a"); }),
                   "tries: the server was silent for 200 ms"));
}

BOOST_AUTO_TEST_CASE(bytes_that_change_on_their_way_are_not_stored) {
  const auto store = open({.retry_time = {}});
  auto bytes = random_bytes(large_bytes);
  auto put = put_into_frozen(server, *store, bytes);
  ++bytes.back();
  server.thaw();
  BOOST_TEST(holds(failure_of<std::runtime_error>([&] { put.get(); }), "SHA256Mismatch"));
  BOOST_TEST(!store->get("a"));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
