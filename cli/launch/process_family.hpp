#pragma once

#include <vector>

namespace troupe {

/// A live process of a worker's process group.
struct family_member {
  int pid = 0;
  bool is_stopped = false; ///< By a signal; a debugger's stop does not count.
  bool is_helper = false;  ///< It descends from a live Python of the group, as a loader does.
};

/// Those that are no helpers are the script, and the shells and the like that wrap it.
std::vector<family_member> family_of(int group);

} // namespace troupe
