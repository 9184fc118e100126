// Replies that a real server cannot be made to give.

#include "net/http_server.hpp"
#include "net/tcp.hpp"
#include "tests/store/stores.hpp"

namespace troupe::testing {
namespace {

http_response s3_error(unsigned status, const std::string& code, const std::string& message = "") {
  return {status, "<Error><Code>" + code + "</Code><Message>" + message + "</Message></Error>"};
}

/// Gives its replies in turn, and the last one from then on.
struct scripted_fixture : s3_fixture {
  std::mutex mutex;
  keys requests;
  std::optional<http_server> scripted;

  void script(const std::vector<http_response>& replies) {
    auto listener = tcp_listen({"127.0.0.1", 0});
    variables.set("AWS_ENDPOINT_URL", "http://" + to_string(local_endpoint(listener.get())));
    scripted.emplace(std::move(listener), 8, [this, replies](const http_request& request) {
      const std::lock_guard lock(mutex);
      requests.push_back(request.method + " " + request.target);
      return replies[std::min(requests.size(), replies.size()) - 1];
    });
    place = "s3://bucket";
  }

  keys seen() {
    const std::lock_guard lock(mutex);
    return requests;
  }
};

} // namespace

BOOST_AUTO_TEST_SUITE(s3)
BOOST_FIXTURE_TEST_SUITE(replies, scripted_fixture)

BOOST_AUTO_TEST_CASE(failures_that_may_pass_are_tried_again) {
  script({s3_error(503, "SlowDown"), {502, "<html>"}, s3_error(400, "RequestTimeout"), {429}, {}});
  open()->put("a", "x");
  BOOST_TEST(seen() == keys(5, "PUT /bucket/a"));
}

BOOST_AUTO_TEST_CASE(tries_come_ever_more_slowly_and_end) {
  script({s3_error(500, "InternalError")});
  const auto store = open({.retry_time = std::chrono::milliseconds(500)});
  BOOST_TEST(holds(failure_of<std::runtime_error>([&] { store->put("a", "x"); }), "InternalError"));
  BOOST_TEST((seen().size() >= 2 && seen().size() < 15), seen().size() << " tries");
}

BOOST_AUTO_TEST_CASE(a_stop_ends_the_tries) {
  script({{503}});
  const auto store = open({.retry_time = patience});
  std::stop_source source;
  auto get = std::async(std::launch::async, [&] { store->get("a", source.get_token()); });
  wait_until("the second try", [&] { return seen().size() >= 2; });
  source.request_stop();
  BOOST_CHECK_THROW(get.get(), interrupted);
}

BOOST_AUTO_TEST_CASE(a_refusal_is_not_tried_again_and_echoes_no_secret) {
  variables.set("AWS_SESSION_TOKEN", "hunter2");
  script({s3_error(403, "AccessDenied", "no to hunter2 and " + server.secret())});
  BOOST_TEST(holds(failure_of([&] { open()->get("a"); }), "AccessDenied (no to *** and ***)"));
  BOOST_TEST(seen().size() == 1U);
}

BOOST_AUTO_TEST_CASE(expired_credentials_are_looked_up_once_more) {
  script({s3_error(400, "ExpiredToken")});
  BOOST_TEST(holds(failure_of([&] { open()->get("a"); }), "ExpiredToken"));
  BOOST_TEST(seen().size() == 2U);
}

BOOST_AUTO_TEST_CASE(another_kind_of_server_is_not_taken_for_an_empty_bucket) {
  script({{404, "no such page"}});
  BOOST_TEST(holds(failure_of([&] { open()->get("a"); }), "names an S3 server"));
}

BOOST_AUTO_TEST_CASE(a_broken_listing_is_asked_for_again) {
  const std::string start = "<ListBucketResult><Prefix/><Contents><Key>a</Key></Contents>";
  const std::string end = "</ListBucketResult>";
  script(
      {{200, start},
       {200, start + "<IsTruncated>true</IsTruncated>" + end},
       {200, start + "<Contents><Key>b/</Key></Contents><Contents><Key>c</Key></Contents>" + end}});
  BOOST_TEST(open()->list("") == (keys{"a", "c"}));
}

BOOST_AUTO_TEST_CASE(what_one_request_does_not_remove_is_removed_singly) {
  script({{200, "<DeleteResult><Deleted><Key>a</Key></Deleted><Error><Key>b</Key></Error>"
                "</DeleteResult>"},
          {204},
          s3_error(501, "NotImplemented"),
          {204}});
  const auto store = open();
  store->remove({"a", "b"});
  store->remove({"c"});
  BOOST_TEST(seen() == (keys{"POST /bucket?delete=", "DELETE /bucket/b",
                             "POST /bucket?delete=", "DELETE /bucket/c"}));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
