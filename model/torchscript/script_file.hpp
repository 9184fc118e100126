#pragma once

#include <torch/csrc/jit/api/module.h>

#include <optional>
#include <set>
#include <string>

namespace troupe {

/// A TorchScript file, loaded onto the CPU.
struct script_file {
  /// Throws `input_error`, which says how to export a file that would do.
  explicit script_file(const std::string& path);

  std::string name; ///< The path, safe to print.
  torch::jit::Module module;
  uint32_t code_checksum = 0; ///< Its weights and its name play no part in this.
  /// The keys of the Python module's `state_dict`, if the file lists them.
  std::optional<std::set<std::string>> state_dict_keys;
  std::set<std::string> assigned; ///< The names of the attributes that `forward` assigns to.
  /// An operation, such as "dropout", that a trace has fixed in one mode; empty if there is none.
  std::string fixed_operation;
};

/// What went wrong, without the tracebacks of TorchScript and of libtorch.
std::string script_complaint(const std::exception& error);

} // namespace troupe
