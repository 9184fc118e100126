#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace troupe::testing {

/// The deadline of every wait: so generous that only a hang reaches it, even on a loaded machine.
inline constexpr std::chrono::seconds patience{120};

/// Polls until `holds`. Past the deadline it throws, with `what` and the result of `seen`.
void wait_until(const std::string& what, const std::function<bool()>& holds,
                const std::function<std::string()>& seen = {});

/// Whether the process exists and is not a zombie.
bool is_alive(int pid);

/// Signals a descendant, unless it has ended. Throws for any other number, such as 0.
void send_signal(int pid, int number);

/// Waits until the process is not alive.
void wait_for_death(int pid);

/// Every live process that this program started, directly or not, and orphans too.
std::vector<int> live_descendants();

/// Waits until there is none.
void wait_for_no_descendants();

} // namespace troupe::testing
