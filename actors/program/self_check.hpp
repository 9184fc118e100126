#pragma once

#include <string>

namespace troupe {

/// In a worker program: tries libtorch and, unless `cuda_module` is empty, NCCL and each GPU. It
/// prints what it finds for `inspect_node`, and returns the exit status.
int check_self(const std::string& cuda_module);

} // namespace troupe
