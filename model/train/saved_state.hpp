#pragma once

#include "model/files/file_part.hpp"
#include "model/files/file_source.hpp"
#include "model/tensors/training_state.hpp"
#include "troupe/source.hpp"

#include <string>
#include <string_view>

namespace troupe {

/// How messages about a saved state begin.
inline constexpr const char* saved_subject = "the saved state";

/// What a saved state says of itself: its version, its `identity` and how far it has come.
text_map state_metadata(const progress& counters, const std::string& identity);

/// The reverse, but for `updates`. Throws as `load_state` does.
progress read_progress(text_map metadata, const std::string& identity, int64_t last_step);

/// A share of `state` as a safetensors file, with a version, `identity` and the model's recipe.
/// Training waits for this, so the checksum is left to whoever stores it. `whole` has tensors to
/// save in place of those in `state.contents()`.
file_part save_state(const training_state& state, const std::string& identity,
                     const std::string& recipe_text, const state_share& share,
                     const tensor_map& whole);

/// Replaces `state` with what `save_state` wrote. Throws `input_error`, having changed nothing,
/// if that is damaged, has another identity, or lies beyond `last_step`.
void load_state(const file_source& file, const std::string& identity, int64_t last_step,
                const state_share& share, training_state& state);

} // namespace troupe
