#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

// How much memory there is, and who is to go when it runs out.

namespace troupe {

/// What this process could still take before the kernel has to kill something: the least that the
/// host and the process's cgroups have left. Cached files count as free.
int64_t available_memory();

/// The same for the cgroups in `membership`, the text of a `/proc/PID/cgroup`, which are mounted at
/// `root`. INT64_MAX if none has a limit.
int64_t cgroup_memory_left(const std::string& membership, const std::filesystem::path& root);

/// The resident memory of this process that no file backs.
int64_t anonymous_memory();

/// How many processes the kernel has killed on this host for lack of memory.
int64_t out_of_memory_kills();

/// Whether the kernel is to kill this process before any other when memory runs out.
void set_expendable(bool expendable);

} // namespace troupe
