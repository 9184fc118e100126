#pragma once

namespace troupe {

/// Registers the models that ship with troupe. Calling it again does nothing.
void register_builtin_models();

} // namespace troupe
