#pragma once

#include "base/errors.hpp"
#include "config/job_settings.hpp"
#include "model/data/decoded_data_set.hpp"

#include <boost/test/unit_test.hpp>

#include <string>
#include <vector>

namespace troupe::testing {

/// Decodes files and keeps them open, as an agent does.
class decoded_data {
public:
  data_settings add(const data_settings& files) { return sets_.emplace_back(files).paths(); }

private:
  std::vector<decoded_data_set> sets_;
};

/// Checks that `action` throws an `Error` whose message has all of `words`.
template <class Error = input_error, class Action>
void check_refused(const Action& action, const std::vector<std::string>& words) {
  try {
    action();
    BOOST_ERROR("nothing was thrown; expected: " << words.back());
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const auto& word : words)
      BOOST_TEST(message.find(word) != std::string::npos, '"' << message << "\" lacks " << word);
  }
}

} // namespace troupe::testing
