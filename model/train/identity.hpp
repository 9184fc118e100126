#pragma once

#include "config/difference.hpp"
#include "config/job_settings.hpp"
#include "model/data/data_set.hpp"
#include "model/tensors/training_state.hpp"
#include "troupe/model.hpp"

#include <string>

namespace troupe {

/// An identity's lines for the model's name and keys, and for what decides the samples.
std::string describe_job(const job_settings& job);
std::string describe_files(const std::optional<data_set>& files);
std::string describe_tensors(const std::vector<named_tensor>& state_dict);

/// The identity of a trainer: all of those, its optimizer and the model's sources.
std::string describe_identity(const job_settings& job, const std::optional<data_set>& files,
                              const model& built, const training_state& state);

} // namespace troupe
