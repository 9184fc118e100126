#pragma once

#include "actors/state/script_protocol.hpp"

#include <filesystem>
#include <optional>

namespace troupe {

/// The folder of one launch's logs and error files, named as torchrun names it.
class run_logs {
public:
  /// Throws `input_error` if it cannot be made.
  explicit run_logs(const script_terms& terms);

  const std::filesystem::path& folder() const { return folder_; }

  /// Adds a line to `events.jsonl`, unless the folder is temporary.
  void add_event(const std::string& json) const;

  /// Removes a temporary folder that holds no file. Returns one that stays.
  std::optional<std::filesystem::path> close() const;

private:
  std::filesystem::path folder_;
  bool temporary_;
};

} // namespace troupe
