#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

namespace troupe {

/// The size of the largest settings file.
inline constexpr size_t max_settings_bytes = size_t{1} << 20U;

/// The lines of a settings file as UTF-8, whatever editor saved it. Throws `input_error`.
std::vector<std::string> read_lines(const std::filesystem::path& file);

} // namespace troupe
