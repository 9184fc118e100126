#pragma once

#include "base/shared_monitor.hpp"

namespace troupe::detail {

class roster;

/// The one lock over all workers, calls, process groups and graphs of a driver. The last two can
/// span groups, and nothing that is done under it blocks.
using group_lock = shared_monitor<roster>;

} // namespace troupe::detail
