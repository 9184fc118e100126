#pragma once

#include "actors/protocol/worker_identity.hpp"
#include "actors/services.hpp"
#include "actors/state/pool.hpp"
#include "actors/state/script_protocol.hpp"
#include "base/process_keeper.hpp"
#include "config/python_program.hpp"

#include <filesystem>

namespace troupe {

/// What this node has, and how a worker is started on it.
class node_setup {
public:
  /// Probes what `options` leave open, and says what it finds amiss. Throws `input_error`.
  node_setup(const agent_options& options, const notice_sink& notice);

  /// Its address is empty unless one was declared.
  const node_offer& offer() const { return offer_; }

  /// Throws `input_error` unless this node can run `program`; empty means the built-in one.
  /// With a `python_folder` it is the interpreter of a Python job.
  void check_program(const std::string& program, const std::string& python_folder) const;

  /// Fills in what `identity` says of GPUs.
  process_spec worker_process(worker_identity identity, const worker_kind& kind,
                              const python_program& python) const;

  /// The same for the runner of a launched script.
  process_spec runner_process(worker_identity identity, const worker_kind& kind,
                              const script_launch& launch) const;

  /// The built-in worker program, made to check itself and all GPUs. Throws `input_error`.
  process_spec checkup_process() const;

  /// Why GPUs that are there cannot be used; empty if nothing is amiss.
  const std::string& gpu_problem() const { return gpu_problem_; }

private:
  /// Notes in `identity` which GPUs a process of this kind sees, and returns their ids as a list.
  std::string show_gpus(worker_identity& identity, const worker_kind& kind) const;

  node_offer offer_;
  std::vector<std::string> gpu_ids_;
  std::filesystem::path cuda_module_;
  std::string gpu_problem_;
};

} // namespace troupe
