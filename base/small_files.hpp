#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// Makes a folder and its parents. Those that are new are for this user alone.
void make_private_folder(const std::filesystem::path& folder);

/// Writes a file of mode 600 that readers see whole or not at all. Without `replace`, a file that
/// is there stays as it is: of two processes that race, both then read the winner's.
void publish_file(const std::filesystem::path& file, std::string_view bytes, bool replace);

/// What a file holds, or none if it cannot be opened.
std::optional<std::string> read_small_file(const std::filesystem::path& file);

/// `text` with an underscore for each character that has no place in a file's name.
std::string as_file_name(std::string text);

} // namespace troupe
