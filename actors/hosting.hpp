#pragma once

#include "actors/services.hpp"
#include "net/supervisor_record.hpp"

#include <condition_variable>
#include <stop_token>

namespace troupe {

/// A supervisor in this process that other commands can find.
class hosted_supervisor {
public:
  hosted_supervisor(const endpoint& listen, const cluster_settings& settings, notice_sink notice,
                    const std::filesystem::path& state = {});

  const endpoint& address() const { return service_.address(); }
  const std::string& metrics_address() const { return service_.metrics_address(); }
  supervisor_service& service() { return service_; }

private:
  supervisor_service service_;
  supervisor_record record_;
};

/// An agent in this process, whose fate a command can wait for.
class hosted_agent {
public:
  /// `joined` runs each time that the supervisor accepts it.
  hosted_agent(const endpoint& supervisor, const agent_options& options,
               const cluster_settings& settings, const notice_sink& notice,
               const notice_sink& joined = {});

  /// Returns when it has joined, or on `stop`. Throws if it is refused, or takes a minute.
  void wait_until_joined(const std::stop_token& stop);

  /// Shuts down on `stop`, and returns which steps that has lost. Throws if it is refused.
  std::string serve_until(const std::stop_token& stop);

private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool joined_ = false;
  std::optional<std::string> refusal_;
  std::optional<agent_service> service_;
};

} // namespace troupe
