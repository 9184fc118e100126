#pragma once

#include "cli/cluster/slurm.hpp"
#include "net/endpoint.hpp"

#include <filesystem>
#include <stop_token>

namespace troupe {

/// How long the tasks of a step wait for each other.
inline constexpr std::chrono::minutes slurm_patience{5};

/// Where the tasks of one step find each other: a folder of its own in the home that they share.
/// The supervisor's port is one that the system picks, so two steps never compete for it.
class slurm_meeting {
public:
  slurm_meeting(const std::filesystem::path& home, const slurm_task& me);
  slurm_meeting(const slurm_meeting&) = delete;
  slurm_meeting& operator=(const slurm_meeting&) = delete;

  /// The first task removes the folder.
  ~slurm_meeting();

  /// For the first task: tells the others where the supervisor is.
  void announce(const endpoint& supervisor) const;

  /// Calls `reach` with what was announced until it returns true, since that may be left from an
  /// earlier run. Returns false on `stop`, and throws after `slurm_patience`.
  bool find_supervisor(const std::function<bool(const endpoint&)>& reach,
                       const std::stop_token& stop) const;

  /// Which of the GPUs that this task sees it may use. Slurm often shows all of a node's to each of
  /// its tasks, so all of those must call this.
  std::vector<std::string> claim_gpus(const std::vector<std::string>& visible,
                                      const std::stop_token& stop) const;

private:
  bool await(const std::string& name, const std::string& what,
             const std::function<bool(std::istream&)>& accept, const std::stop_token& stop) const;

  slurm_task me_;
  std::filesystem::path folder_;
};

/// The address of this machine at which the step's other nodes reach it; loopback if it has none.
std::string slurm_listen_address(const slurm_task& me);

} // namespace troupe
