#pragma once

#include "net/comm/buffer.hpp"
#include "troupe/errors.hpp"

namespace troupe {

enum class reduction {
  sum,
  max,
  min,
  /// For float32 on the host: the terms are rounded to fixed point and added there, and the sum is
  /// rounded back. Terms out of fixed point's range give junk.
  fixed_point_sum,
};

enum class collective_kind {
  barrier,
  // These work in place on `data`.
  broadcast,
  reduce,         ///< Only the root's buffer changes.
  all_reduce,     ///< All members get the same bits.
  all_gather,     ///< Each member has filled its own share, and gets the shares of the others.
  reduce_scatter, ///< Each member gets its own share of the result, and keeps the rest as it was.
  // These use `sent` and `received`.
  all_to_all,   ///< With some buffers left empty, it is a gather or a scatter.
  send_receive, ///< Only the peers whose buffers are not empty take part.
};

/// One operation of a communicator.
struct collective {
  collective_kind kind = collective_kind::barrier;
  buffer data;
  reduction how = reduction::sum;
  int root = 0;
  /// By rank. A member's entries for itself are ignored.
  std::vector<buffer> sent;
  std::vector<buffer> received;
  /// Who needs a broadcast, if not all do. The others' `data` is scratch that may be written.
  std::vector<int> receivers;

  bool reduces() const {
    using enum collective_kind;
    return kind == reduce || kind == all_reduce || kind == reduce_scatter;
  }
};

/// Two members have made different calls. Only the back ends for CPUs can tell.
class collective_mismatch : public communication_error {
public:
  using communication_error::communication_error;

  collective_mismatch(int rank, int other)
      : communication_error("ranks " + std::to_string(rank) + " and " + std::to_string(other) +
                            " disagree on the kind, type or size of a collective") {}
};

} // namespace troupe
