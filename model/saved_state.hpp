#pragma once

#include "model/training_state.hpp"

#include <string>
#include <string_view>

namespace troupe {

/// `state` as the bytes of a safetensors file, with a version and `identity`. Training waits for
/// this, so the checksum is left to whoever stores it.
std::string save_state(const training_state& state, const std::string& identity);

/// Replaces `state` with what `save_state` wrote. Throws `input_error`, having changed nothing,
/// if that is damaged, has another identity, or lies beyond `last_step`.
void load_state(std::string_view file, const std::string& identity, int64_t last_step,
                training_state& state);

} // namespace troupe
