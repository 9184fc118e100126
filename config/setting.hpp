#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// One value as the user wrote it. Settings cross the network in this form.
struct setting {
  std::string key;    ///< `section.key`, in lower case and with dashes.
  std::string value;  ///< Without quotes or comment.
  std::string origin; ///< For messages: `job.ini:7` or `--set`.
  std::string folder; ///< The absolute folder that a relative path in `value` starts from.
};

/// Where a key stands twice, the later one wins.
using setting_list = std::vector<setting>;

/// Reads an INI file and checks its syntax. Throws `input_error`.
setting_list read_settings(const std::filesystem::path& file);

/// Reads the `section.key=value` of a `--set`. Throws `input_error`.
setting parse_override(std::string_view assignment);

} // namespace troupe
