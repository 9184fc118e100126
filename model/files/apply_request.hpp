#pragma once

#include "base/unique_fd.hpp"
#include "config/setting.hpp"

#include <cstdint>
#include <string>

// The `troupe` command links no libtorch, so it hands `predict` and `generate` to a worker program.

namespace troupe {

/// Holds the number of the descriptor from which a worker program reads its request.
inline constexpr const char* apply_variable = "TROUPE_APPLY_REQUEST";

struct prediction_order {
  std::string data;
  std::string labels;
  std::string label_column;
  std::string id_column; ///< Of `data`; it is copied to the output.
  std::string out;       ///< Empty for standard output.
  int64_t batch = 256;
  bool probabilities = false; ///< Whether every class gets a column.
};

struct sampling_order {
  std::string prompt;
  int64_t length = 500;
  double temperature = 0.8;
  int64_t top_k = 0; ///< 0 for all.
  uint64_t seed = 0;
  bool raw = false;
};

/// One use of a trained model.
struct apply_request {
  std::string weights;
  std::string recipe; ///< As text; empty if `job` describes the model.
  setting_list job;
  std::string script; ///< Replaces the TorchScript file that those name.
  int output = -1; ///< The command's standard output. What a model prints goes to standard error.
  bool generates = false;
  prediction_order prediction;
  sampling_order sampling;
};

/// A file in memory that a started program inherits.
unique_fd write_apply_request(const apply_request& order);

/// Throws `input_error`.
apply_request read_apply_request(int file);

/// In a worker program: carries out the request in `apply_variable`, and returns the exit status.
int run_apply_request();

} // namespace troupe
