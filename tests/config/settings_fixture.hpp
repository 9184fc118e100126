#pragma once

#include "base/errors.hpp"
#include "config/job_settings.hpp"
#include "tests/support/temp_dir.hpp"

#include <boost/test/unit_test.hpp>

namespace troupe::testing {

/// Reads settings from text, by way of a real file called `job.ini`.
struct settings_fixture {
  temp_dir dir;

  setting_list read(std::string_view text) const {
    return read_settings(dir.write("job.ini", text));
  }

  /// A job of the model `mlp`, with `assignments` given as by `--set`.
  static job_settings job_with(std::initializer_list<std::string_view> assignments) {
    setting_list settings{parse_override("job.model=mlp")};
    for (const auto assignment : assignments)
      settings.push_back(parse_override(assignment));
    return parse_job(settings);
  }
};

/// Passes if `action` throws an `input_error` whose message holds `words`.
template <class Action>
boost::test_tools::predicate_result refused(const Action& action, std::string_view words) {
  std::string message = "it was accepted";
  bool matches = false;
  try {
    action();
  } catch (const input_error& error) {
    message = error.what();
    matches = message.find(words) != std::string::npos;
  }
  boost::test_tools::predicate_result result(matches);
  result.message() << "wanted <" << words << ">, but: " << message;
  return result;
}

} // namespace troupe::testing
