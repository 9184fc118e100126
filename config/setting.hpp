#pragma once

#include "troupe/setting.hpp"

#include <filesystem>
#include <string_view>

namespace troupe {

/// Reads an INI file and checks its syntax. Throws `input_error`.
setting_list read_settings(const std::filesystem::path& file);

/// Reads the `section.key=value` of a `--set`. Throws `input_error`.
setting parse_override(std::string_view assignment);

} // namespace troupe
