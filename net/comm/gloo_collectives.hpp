#pragma once

#include "net/comm/gloo_mesh.hpp"
#include "net/comm/host_operation.hpp"

#include <vector>

namespace troupe {

/// All-reduce and broadcast over a `gloo_mesh`. It must outlive the mesh's transfers.
class gloo_collectives {
public:
  gloo_collectives(gloo_mesh& mesh, int rank, int size);

  /// Returns when this member's part of `operation` is done.
  void run(const host_operation& operation);

private:
  void start_inputs(const chunks& cuts, size_t index, bool split);
  void start_results(const chunks& cuts, size_t index);
  void fold_inputs(byte_span own);
  byte_span scratch_for(int peer, size_t bytes);

  gloo_mesh& mesh_;
  int rank_;
  int size_;
  std::vector<int> peers_;
  host_operation operation_;
  int tag_ = 0;
  uint64_t signature_ = 0;
  uint64_t neighbours_signature_ = 0;
  std::vector<std::byte> scratch_;
};

} // namespace troupe
