#include "model/job_files.hpp"

#include "model/batch_loader.hpp"

namespace troupe {

std::optional<data_set> open_files(const job_settings& job, const data_settings& decoded) {
  if (job.data.train.empty() && job.data.test.empty())
    return std::nullopt;
  return open_data_set(job.data, decoded);
}

model_data facts_of(const std::optional<data_set>& files) {
  if (!files)
    return {};
  const auto shape = files->train.inputs.sample_shape();
  return {.sample_shape = {shape.begin(), shape.end()},
          .classes = files->classes,
          .files = mapped_files(*files),
          .format = name_of(files->train.inputs.format())};
}

} // namespace troupe
