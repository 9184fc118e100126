#pragma once

#include "net/store/object_store.hpp"

namespace troupe {

/// `prefix` is empty or ends in a slash.
struct s3_place {
  std::string bucket;
  std::string prefix;
};

/// The one entry of the S3 module. Raise its number when this file or `object_store` changes.
extern "C" void troupe_s3_module_1(const s3_place& place, const s3_limits& limits,
                                   std::shared_ptr<object_store>& store);

} // namespace troupe
