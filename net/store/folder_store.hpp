#pragma once

#include "net/store/object_store.hpp"

#include <filesystem>

namespace troupe {

/// Objects as files below `root`, which the first `put` makes. An unfinished `put` is listed too,
/// as `KEY.NUMBER.partial`, so that what a killed writer leaves can be found and removed.
std::shared_ptr<object_store> open_folder_store(const std::filesystem::path& root);

} // namespace troupe
