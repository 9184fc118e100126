#pragma once

#include "net/store/object_store.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/s3_server.hpp"
#include "troupe/errors.hpp"

#include <boost/test/unit_test.hpp>

#include <future>
#include <random>

namespace troupe::testing {

using keys = std::vector<std::string>;

inline std::string random_bytes(size_t count) {
  std::mt19937 random(count);
  std::string block(100'003, '\0');
  for (auto& each : block)
    each = static_cast<char>(random());
  std::string bytes;
  while (bytes.size() < count)
    bytes.append(block, 0, count - bytes.size());
  return bytes;
}

/// The message of the `Error`, and of no class derived from it, that `call` must throw.
template <class Error = input_error, class Call>
std::string failure_of(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    BOOST_TEST((typeid(error) == typeid(Error)), "another kind of error: " << error.what());
    return error.what();
  }
  BOOST_FAIL("the call did not fail");
  return {};
}

inline boost::test_tools::predicate_result holds(const std::string& text, const std::string& part) {
  boost::test_tools::predicate_result result(text.find(part) != std::string::npos);
  result.message() << '"' << part << "\" in: " << text;
  return result;
}

/// Sets variables of this process until the end of the scope.
class scoped_variables {
public:
  scoped_variables() = default;
  scoped_variables(const scoped_variables&) = delete;
  scoped_variables& operator=(const scoped_variables&) = delete;
  ~scoped_variables() {
    for (const auto& name : names_)
      ::unsetenv(name.c_str());
  }

  void set(const std::string& name, const std::string& value) {
    ::setenv(name.c_str(), value.c_str(), 1);
    names_.push_back(name);
  }

  void set(const std::map<std::string, std::string>& all) {
    for (const auto& [name, value] : all)
      if (name != "AWS_EC2_METADATA_DISABLED") // That one is set for the whole program.
        set(name, value);
  }

private:
  std::vector<std::string> names_;
};

struct folder_fixture {
  temp_dir folder;
  std::filesystem::path root = folder / "not yet/there";

  std::shared_ptr<object_store> open() const { return open_object_store(root); }
};

/// The tests share one server, and each has a prefix of its own.
struct s3_fixture {
  static s3_server& shared_server() {
    static s3_server server;
    return server;
  }

  s3_server& server = shared_server();
  std::string place =
      s3_server::place(boost::unit_test::framework::current_test_case().p_name.get() + "/ü b");
  scoped_variables variables;

  s3_fixture() { variables.set(server.environment()); }

  std::shared_ptr<object_store> open(const s3_limits& limits = {.page_keys = 7}) const {
    return open_object_store(place, limits);
  }
};

} // namespace troupe::testing
