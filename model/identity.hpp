#pragma once

#include "config/job_settings.hpp"
#include "model/data/data_set.hpp"
#include "model/training_state.hpp"
#include "troupe/model.hpp"

#include <string>

namespace troupe {

// An identity is what two workers must agree on before one can take the other's state: lines of
// `subject = value`.

std::string identity_line(const std::string& subject, const std::string& value);

/// The lines for the model's name and keys, and for what decides the samples.
std::string describe_job(const job_settings& job);
std::string describe_files(const std::optional<data_set>& files);
std::string describe_tensors(const std::vector<named_tensor>& state_dict);

/// The identity of a trainer: all of those, its optimizer and the model's sources.
std::string describe_identity(const job_settings& job, const std::optional<data_set>& files,
                              const model& built, const training_state& state);

/// Names the first difference, as "job.seed is 1 `first_place`, but 2 `second_place`".
std::string spell_difference(const std::string& first, const std::string& first_place,
                             const std::string& second, const std::string& second_place);

} // namespace troupe
