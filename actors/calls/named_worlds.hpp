#pragma once

#include "net/world/member.hpp"

namespace troupe {

/// Where this process finds the supervisor, and what its address and device are, unless `given`
/// says so. Throws `input_error`.
detail::member_options own_member_options(const world_options& given);

} // namespace troupe
