#include "actors/agent/job_data.hpp"

#include "base/errors.hpp"
#include "base/home.hpp"
#include "model/data/data_set.hpp"

namespace troupe {
namespace {

std::string summary_of(const data_settings& files, const data_settings& decoded) {
  try {
    return describe_data(open_data_set(files, decoded));
  } catch (const input_error&) {
    return {}; // The job has no files, or its workers will say what is wrong.
  }
}

} // namespace

job_data::job_data(const open_data& request, std::function<void(const data_opened&)> done)
    : decoder_([this, request, done = std::move(done)](const std::stop_token& stop) {
        const auto result = decode(request, stop);
        if (!stop.stop_requested())
          done(result);
      }) {}

data_opened job_data::decode(const open_data& request, const std::stop_token& stop) {
  data_opened result{.job = request.job};
  try {
    files_.emplace(request.files,
                   decode_options{.stop = stop, .checksums = troupe_home() / "checksums"});
    result.decoded = files_->paths();
    result.summary = summary_of(request.files, result.decoded);
  } catch (const std::exception& error) {
    result.error = error.what();
  }
  return result;
}

} // namespace troupe
