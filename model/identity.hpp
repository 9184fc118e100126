#pragma once

#include "config/job_settings.hpp"
#include "model/data/data_set.hpp"
#include "model/training_state.hpp"

#include <string>

namespace troupe {

/// What two trainers must agree on before one can take the other's state: a line of
/// `subject = value` for each of the model's tensors, the data files and some settings.
std::string describe_identity(const job_settings& job, const data_set& data,
                              const training_state& state);

/// Names the first difference, as "job.seed is 1 `first_place`, but 2 `second_place`".
std::string spell_difference(const std::string& first, const std::string& first_place,
                             const std::string& second, const std::string& second_place);

} // namespace troupe
