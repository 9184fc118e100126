#pragma once

#include "net/comm/rendezvous.hpp"

#include <nccl.h>
#include <string>

namespace troupe {

/// Sets NCCL's environment variables, and throws `input_error` if the loaded NCCL is too old.
void prepare_nccl();

/// Points NCCL at the network interface that has `address`, unless the user has chosen one, in the
/// environment or in an nccl.conf. NCCL reads this choice once in a process.
void choose_nccl_interface(const std::string& address);

/// The generation's id, which rank 0 makes. Throws `communication_error` if versions differ.
ncclUniqueId agree_on_nccl_id(rendezvous& keys, int rank);

} // namespace troupe
