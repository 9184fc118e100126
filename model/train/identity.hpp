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

/// A sum whose terms have unequal weights, so that it sees changes which a plain one is blind to.
double mixed_sum(const at::Tensor& tensor);

/// A line that tells a data set from another of its size. Not every source has one.
std::string describe_samples(const std::string& role, const source& samples);

/// `identity` without those of such lines that `other` has nothing to compare with.
std::string with_samples_as_in(const std::string& identity, const std::string& other);

/// The identity of a trainer: all of those, its optimizer and the model's sources.
std::string describe_identity(const job_settings& job, const std::optional<data_set>& files,
                              const model& built, const training_state& state);

} // namespace troupe
