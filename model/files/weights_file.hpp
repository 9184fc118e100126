#pragma once

#include "model/files/safetensors.hpp"

#include <filesystem>
#include <memory>

namespace troupe {

inline constexpr std::string_view step_prefix = "step-";
inline constexpr const char* state_file_name = "state.safetensors";

/// The checkpoints in a folder by their steps, the newest first.
std::map<int64_t, std::filesystem::path, std::greater<>>
checkpoints_in(const std::filesystem::path& folder);

/// The safetensors file that `path` stands for: itself, a checkpoint's state, or the latest weights
/// in a run's folder. Throws `input_error`.
std::filesystem::path find_weights(const std::filesystem::path& path);

/// A model's weights in a safetensors file or a checkpoint, mapped. It needs no libtorch.
class weights_file {
public:
  /// Takes what `find_weights` does. Throws `input_error`.
  explicit weights_file(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  std::string_view bytes() const { return {mapping_.get(), size_}; }
  const text_map& metadata() const { return index_.metadata; }

  /// By their names in a `state_dict`. The optimizer's part of a checkpoint is left out.
  const std::map<std::string, safetensors_entry>& tensors() const { return index_.entries; }

  bool is_checkpoint() const { return index_.metadata.contains("troupe_state"); }

  /// Throws `input_error` if this is a checkpoint that does not match the manifest beside it.
  void verify() const;

private:
  std::filesystem::path path_;
  std::shared_ptr<const char> mapping_;
  size_t size_ = 0;
  safetensors_index index_;
};

} // namespace troupe
