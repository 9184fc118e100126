#include "actors/agent/job_data.hpp"

#include "model/data/decoded_file.hpp"

#include <fmt/format.h>
#include <unistd.h>

namespace troupe {

job_data::job_data(const open_data& request, std::function<void(const data_opened&)> done)
    : decoder_([this, request, done = std::move(done)](const std::stop_token& stop) {
        const auto result = decode(request, stop);
        if (!stop.stop_requested())
          done(result);
      }) {}

data_opened job_data::decode(const open_data& request, const std::stop_token& stop) {
  data_opened result{.job = request.job};
  try {
    // Small files first, so that their faults are told at once.
    for (const auto file : {&data_settings::train_labels, &data_settings::test_labels,
                            &data_settings::test, &data_settings::train}) {
      if ((request.files.*file).empty())
        continue;
      files_.push_back(decode_data_file(request.files.*file, stop));
      result.decoded.*file = fmt::format("/proc/{}/fd/{}", ::getpid(), files_.back().get());
    }
  } catch (const std::exception& error) {
    result.error = error.what();
  }
  return result;
}

} // namespace troupe
