#pragma once

#include <string>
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

} // namespace troupe
