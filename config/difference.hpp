#pragma once

#include <string>

// An identity is what two workers must agree on before one can take the other's state: lines of
// `subject = value`.

namespace troupe {

std::string identity_line(const std::string& subject, const std::string& value);

/// Names the first difference, as "job.seed is 1 `first_place`, but 2 `second_place`".
std::string describe_difference(const std::string& first, const std::string& first_place,
                                const std::string& second, const std::string& second_place);

} // namespace troupe
