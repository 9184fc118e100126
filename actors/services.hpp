#pragma once

#include "base/unique_fd.hpp"
#include "config/cluster_settings.hpp"
#include "config/job_settings.hpp"
#include "net/endpoint.hpp"

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace troupe {

/// Takes a line for the operator, such as "node b joined". Called from any thread.
using notice_sink = std::function<void(const std::string&)>;

/// A service that is getting its jobs to safety says so this often. It has no deadline of its own:
/// whoever has told it to stop can kill it.
inline constexpr std::chrono::seconds shutdown_notice_interval{5};

/// A supervisor in this process.
class supervisor_service {
public:
  /// Returns when it is listening. Throws `input_error` if it cannot. With a `state` folder it
  /// adopts the jobs of the supervisor that had it before, and for port 0 takes its port.
  supervisor_service(const endpoint& listen, const cluster_settings& settings, notice_sink notice,
                     const std::filesystem::path& state = {});

  ~supervisor_service();

  /// Takes a checkpoint of each running job and, unless it keeps state, cancels it. Returns which
  /// steps are lost, if any are. The destructor does the same.
  std::string shut_down();

  /// Takes no more jobs, unless launchers meet here under a run id other than `ignored`. Returns
  /// whether it has closed.
  bool close_if_unused(const std::optional<std::string>& ignored);

  /// Takes a connection that another gate has let through.
  void admit(unique_fd plain);

  /// Where it listens, with the real port.
  const endpoint& address() const;

  /// The same for `/metrics`; empty unless the settings ask for them.
  const std::string& metrics_address() const;

private:
  struct impl;
  std::unique_ptr<impl> impl_;
};

/// What an agent offers. Whatever is not given is probed.
struct agent_options {
  std::string name;    ///< By default the host's, with a number added if that is taken.
  std::string address; ///< By default the one from which it reaches the supervisor.
  std::optional<milli> cpus;
  std::optional<std::vector<int>> gpus;
  std::map<std::string, milli> resources;
};

/// An agent in this process. It keeps trying to reach the supervisor, also after losing it.
class agent_service {
public:
  /// `joined` is told its name each time that it is accepted. Throws `input_error` for bad options.
  agent_service(const endpoint& supervisor, const agent_options& options,
                const cluster_settings& settings, const notice_sink& notice,
                const notice_sink& joined = {}, bool tells_of_lost_supervisor = true);

  /// Has its workers drained, and then kills and reaps what is left.
  ~agent_service();

  /// Returns when it has joined, or on `stop`. Throws if it is refused, or takes a minute.
  void wait_until_joined(const std::stop_token& stop);

  /// Has its workers drained on `stop`, and returns which steps are or may be lost. Throws if it is
  /// refused, for a wrong key, say.
  std::string serve_until(const std::stop_token& stop);

private:
  struct impl;
  std::unique_ptr<impl> impl_;
};

} // namespace troupe
