#include "actors/client/last_job.hpp"

#include "base/home.hpp"
#include "base/host_probe.hpp"
#include "base/small_files.hpp"

#include <fstream>
#include <iomanip>
#include <sstream>

namespace troupe {
namespace {

constexpr std::string_view last_job_header = "troupe-last-job 1";

std::filesystem::path last_job_file() {
  return troupe_home() / ("last-job." + host_name());
}

} // namespace

void remember_last_job(const job_status& job) {
  std::ostringstream text;
  text << last_job_header << '\n'
       << job.id << ' ' << name_of(job.state) << ' ' << job.bad_input << ' ' << job.progress.step
       << ' ' << std::quoted(job.out) << ' ' << std::quoted(job.reason) << '\n';
  try {
    publish_file(last_job_file(), text.str(), /*replace=*/true);
  } catch (const std::system_error&) {
    return; // It only serves a later `status`.
  }
}

std::optional<job_status> recall_last_job() {
  std::ifstream in(last_job_file());
  std::string header;
  std::string state;
  job_status job;
  std::getline(in, header) >> job.id >> state >> job.bad_input >> job.progress.step >>
      std::quoted(job.out) >> std::quoted(job.reason);
  for (const auto ended : {job_state::completed, job_state::cancelled, job_state::failed}) {
    job.state = ended;
    if (in && header == last_job_header && state == name_of(ended))
      return job;
  }
  return std::nullopt;
}

void forget_last_job() {
  std::error_code ignored;
  std::filesystem::remove(last_job_file(), ignored);
}

} // namespace troupe
