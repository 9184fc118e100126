// AWS's variables and files, right and wrong.

#include "tests/store/stores.hpp"

namespace troupe::testing {
namespace {

void check_that_every_call_is_refused(object_store& store, const std::string& cause,
                                      const std::string& secret) {
  for (const auto& message :
       {failure_of([&] { store.put("a", "x"); }),
        failure_of([&] { store.put("a", random_bytes(16 << 20)); }),
        failure_of([&] { store.get("a"); }), failure_of([&] { store.list(""); }),
        failure_of([&] { store.remove({"a"}); })}) {
    BOOST_TEST(holds(message, cause));
    BOOST_TEST(!holds(message, secret));
  }
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(s3, s3_fixture)

BOOST_AUTO_TEST_CASE(wrong_credentials_are_named) {
  variables.set("AWS_SECRET_ACCESS_KEY", "hunter2");
  check_that_every_call_is_refused(*open(), "the credentials are wrong", "hunter2");
  variables.set("AWS_ACCESS_KEY_ID", "nobody");
  check_that_every_call_is_refused(*open(), "InvalidAccessKeyId", "hunter2");
}

BOOST_AUTO_TEST_CASE(missing_credentials_are_named) {
  ::unsetenv("AWS_ACCESS_KEY_ID");
  check_that_every_call_is_refused(*open(), "found no credentials", server.secret());
}

BOOST_AUTO_TEST_CASE(a_missing_bucket_is_named) {
  check_that_every_call_is_refused(*open_object_store("s3://other/prefix"), "NoSuchBucket",
                                   server.secret());
}

BOOST_AUTO_TEST_CASE(a_bad_endpoint_is_refused_without_its_password) {
  for (const auto* url : {"http://me:hunter2@127.0.0.1", "http://127.0.0.1/?token=hunter2",
                          "http://me:hunter2", "hunter2", "http://", "http://127.0.0.1:70000"}) {
    variables.set("AWS_ENDPOINT_URL", url);
    const auto message = failure_of([&] { open(); });
    BOOST_TEST(holds(message, "AWS_ENDPOINT_URL"));
    BOOST_TEST(!holds(message, "hunter2"));
  }
}

BOOST_AUTO_TEST_CASE(the_endpoint_for_s3_comes_before_the_general_one) {
  variables.set("AWS_ENDPOINT_URL_S3", server.environment().at("AWS_ENDPOINT_URL") + "/");
  variables.set("AWS_ENDPOINT_URL", "not a URL");
  BOOST_TEST(open()->list("").empty());
}

BOOST_AUTO_TEST_CASE(a_profile_gives_the_credentials_and_the_endpoint) {
  open()->put("a", "x");
  const auto& given = server.environment();
  const temp_dir home;
  variables.set("AWS_CONFIG_FILE", home.write("config", "[profile mine]\nendpoint_url = " +
                                                            given.at("AWS_ENDPOINT_URL")));
  variables.set(
      "AWS_SHARED_CREDENTIALS_FILE",
      home.write("credentials", "[mine]\naws_access_key_id = " + given.at("AWS_ACCESS_KEY_ID") +
                                    "\naws_secret_access_key = " + server.secret()));
  for (const auto* name : {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"})
    ::unsetenv(name);
  variables.set("AWS_PROFILE", "mine");
  BOOST_TEST((open()->get("a") == "x"));
  variables.set("AWS_PROFILE", "yours");
  BOOST_TEST(holds(failure_of([&] { open(); }), "AWS_PROFILE names \"yours\""));
}

BOOST_AUTO_TEST_CASE(https_trusts_only_the_named_authority) {
  const temp_dir certificates;
  child_process maker(
      {.argv = {OPENSSL_PROGRAM, "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt",
                "ec_paramgen_curve:P-256", "-subj", "/CN=localhost", "-addext",
                "subjectAltName=IP:127.0.0.1", "-keyout", "private.key", "-out", "public.crt"},
       .cwd = certificates.path()});
  BOOST_REQUIRE_MESSAGE(maker.wait() == 0, maker.transcript());
  const s3_server secure(certificates.path());
  variables.set(secure.environment());
  BOOST_TEST(holds(failure_of<std::runtime_error>([&] { open({.retry_time = {}})->get("a"); }),
                   "AWS_CA_BUNDLE"));

  variables.set("AWS_CA_BUNDLE", certificates / "missing");
  BOOST_TEST(holds(failure_of([&] { open(); }), "cannot read certificates"));

  variables.set("AWS_CA_BUNDLE", certificates / "public.crt");
  const auto store = open();
  const auto bytes = random_bytes(3'000'000);
  store->put("a", bytes);
  BOOST_TEST((store->get("a") == bytes));

  const auto url = secure.environment().at("AWS_ENDPOINT_URL");
  variables.set("AWS_ENDPOINT_URL", "http" + url.substr(url.find(':')));
  BOOST_TEST(holds(failure_of([&] { open()->get("a"); }), "status 400; check that AWS_ENDPOINT"));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
