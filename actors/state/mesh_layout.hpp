#pragma once

#include "model/mesh_seat.hpp"

#include <string>
#include <vector>

namespace troupe {

/// What the layout of a split model needs to know of a rank.
struct mesh_candidate {
  int part = no_part;
  bool holder = false;
  std::string node;
};

/// Seats ranks, of which there are enough for every part to get one. Those with a part keep it.
/// Each of the others gets the part that has the fewest members for its weight, so that at the
/// start a replica is a run of neighbouring ranks.
std::vector<mesh_seat> lay_out_mesh(const std::vector<int>& weights,
                                    const std::vector<mesh_candidate>& ranks);

} // namespace troupe
