#pragma once

#include "config/errors.hpp"
#include "config/job_settings.hpp"
#include "model/data/decoded_file.hpp"

#include <boost/test/unit_test.hpp>

#include <string>
#include <vector>

namespace troupe::testing {

/// Decodes files and keeps them open, as an agent does.
class decoded_data {
public:
  /// A path that opens the decoded copy of `file`; none for none.
  std::string add(const std::string& file) {
    if (file.empty())
      return {};
    return "/proc/self/fd/" + std::to_string(files_.emplace_back(decode_data_file(file)).get());
  }

  data_settings add(const data_settings& files) {
    return {add(files.train), add(files.train_labels), add(files.test), add(files.test_labels)};
  }

private:
  std::vector<unique_fd> files_;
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
