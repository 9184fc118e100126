#pragma once

#include "net/comm/transport.hpp"

namespace troupe {

/// Carries out collectives over a transport. Members' terms are always combined in the order of
/// their ranks, so the bits do not depend on the method or on the transport.
class host_collectives {
public:
  host_collectives(transport& links, const communicator_options& options);

  /// Returns when this member's part of `operation` is done.
  void run(const collective& operation);

private:
  /// The part of the data that a member combines in a round.
  using piece_function = std::function<byte_span(int member, size_t round)>;

  bool run_in_shared_memory(const collective& operation);
  void run_broadcast(const collective& operation);
  void run_reduction(const collective& operation);
  void combine(const collective& operation, size_t rounds, bool spreads,
               const piece_function& piece);
  bool pays_to_split(const collective& operation) const;

  void add(int peer, bool sends, byte_span bytes) {
    if (!bytes.empty())
      transfers_.push_back({peer, sends, bytes});
  }
  void exchange();

  transport& links_;
  int rank_;
  int size_;
  size_t round_bytes_;
  std::vector<int> peers_;
  std::optional<uint64_t> signature_; ///< Until the operation's first exchange.
  std::vector<byte_transfer> transfers_;
  std::vector<std::byte*> places_; ///< Of each member's terms.
  std::vector<std::byte> scratch_;
};

} // namespace troupe
