#include "actors/hosting.hpp"

#include "actors/last_job.hpp"
#include "net/home.hpp"

#include <sys/resource.h>

namespace troupe {
namespace {

/// Each peer takes three descriptors, and the usual soft limit is 1,024.
void raise_file_limit() {
  constexpr rlim_t plenty = 1 << 20;
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0)
    return;
  files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, plenty));
  ::setrlimit(RLIMIT_NOFILE, &files);
}

} // namespace

hosted_supervisor::hosted_supervisor(const endpoint& listen, const cluster_settings& settings,
                                     notice_sink notice, const std::filesystem::path& state)
    : service_(listen, settings, std::move(notice), state),
      record_(troupe_home(), service_.address()) {
  raise_file_limit();
  forget_last_job();
}

hosted_agent::hosted_agent(const endpoint& supervisor, const agent_options& options,
                           const cluster_settings& settings, const notice_sink& notice,
                           const notice_sink& joined) {
  raise_file_limit();
  const auto on_joined = [this, joined](const std::string& name) {
    if (joined)
      joined(name);
    const std::lock_guard lock(mutex_);
    joined_ = true;
    changed_.notify_all();
  };
  const auto on_refused = [this](const std::string& why) {
    const std::lock_guard lock(mutex_);
    refusal_ = why;
    changed_.notify_all();
  };
  service_.emplace(supervisor, options, settings,
                   agent_service::callbacks{notice, on_joined, on_refused});
}

void hosted_agent::wait_until_joined(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, stop, std::chrono::minutes(1), [this] { return joined_ || refusal_; });
  if (!joined_ && !stop.stop_requested())
    throw std::runtime_error(refusal_.value_or("this host's agent did not join within a minute"));
}

std::string hosted_agent::serve_until(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (changed_.wait(lock, stop, [this] { return refusal_.has_value(); }))
    throw std::runtime_error(*refusal_);
  lock.unlock();
  return service_->shut_down();
}

} // namespace troupe
