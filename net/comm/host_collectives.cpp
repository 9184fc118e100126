#include "net/comm/host_collectives.hpp"

#include "net/comm/fold.hpp"

#include <boost/container_hash/hash.hpp>

#include <algorithm>
#include <array>
#include <utility>

namespace troupe {
namespace {

/// Cuts fall on multiples of this, and so between elements and between cache lines.
constexpr size_t alignment = 128;

size_t divide_up(size_t amount, size_t divisor) {
  return (amount + divisor - 1) / divisor;
}

/// The part with this `index`, if each has `length` bytes. One past the end is empty.
byte_span part_of(byte_span whole, size_t index, size_t length) {
  const auto start = std::min(index * length, whole.size());
  return whole.subspan(start, std::min(length, whole.size() - start));
}

/// A member's part, if `whole` is shared out about evenly.
byte_span segment_of(byte_span whole, int member, int members) {
  return part_of(whole, member, divide_up(whole.size(), members * alignment) * alignment);
}

uint64_t signature_of(const collective& operation) {
  return boost::hash_value(std::tuple(operation.kind, operation.data.count, operation.data.type,
                                      operation.how, operation.root, operation.receivers));
}

} // namespace

// A round's bytes bound the scratch memory. Over TCP a round costs more, so there are fewer.
host_collectives::host_collectives(transport& links, const communicator_options& options)
    : links_(links), rank_(options.rank), size_(options.size),
      round_bytes_(size_t{options.kind == backend::tcp ? 4U : 1U} << 20U), places_(options.size) {
  // Each member starts with its neighbour, so that they do not all send to one at once.
  for (int distance = 1; distance < size_; ++distance)
    peers_.push_back((rank_ + distance) % size_);
}

void host_collectives::exchange() {
  links_.exchange(channel::collectives, transfers_, std::exchange(signature_, {}));
  transfers_.clear();
}

void host_collectives::run(const collective& operation) {
  using enum collective_kind;
  signature_ = signature_of(operation);
  if ((operation.kind == all_reduce || operation.kind == broadcast) &&
      run_in_shared_memory(operation))
    return;
  if (operation.reduces())
    return run_reduction(operation);
  if (operation.kind == broadcast)
    return run_broadcast(operation);
  if (operation.kind == send_receive)
    signature_.reset();
  for (const int peer : peers_) {
    if (operation.kind == all_gather) {
      add(peer, true, operation.data.share(rank_, size_).bytes());
      add(peer, false, operation.data.share(peer, size_).bytes());
    } else if (operation.kind != barrier) {
      add(peer, true, operation.sent[peer].bytes());
      add(peer, false, operation.received[peer].bytes());
    }
  }
  exchange();
}

/// Between two barriers, every member leaves its bytes to the others.
bool host_collectives::run_in_shared_memory(const collective& operation) {
  const auto whole = operation.data.bytes();
  const auto place = links_.find_shared(whole.data(), places_);
  if (!place)
    return false;
  const auto signature = signature_ = *signature_ ^ *place;
  exchange();
  if (operation.reduces()) {
    // Each member combines one segment, and writes the result into the buffers of all.
    const auto own = segment_of(whole, rank_, size_);
    for (auto& each : places_)
      each += own.data() - whole.data();
    fold({operation.data.type, operation.how, places_, places_, own.size()});
  } else if (rank_ != operation.root) {
    std::copy_n(places_[operation.root], whole.size(), whole.data());
  }
  signature_ = signature;
  exchange();
  return true;
}

/// Splitting the work by segments moves fewer bytes, but takes one more round. Between two members
/// it moves just as many, and only shares the arithmetic.
bool host_collectives::pays_to_split(const collective& operation) const {
  const auto bytes = operation.data.bytes().size();
  if (size_ > 2 || operation.how == reduction::fixed_point_sum)
    return bytes * size_ > size_t{128} << 10U;
  return operation.reduces() && bytes >= round_bytes_;
}

void host_collectives::run_broadcast(const collective& operation) {
  const int root = operation.root;
  const auto& receivers = operation.receivers;
  const bool split = receivers.empty() && pays_to_split(operation);
  const auto piece = [&](int member) {
    if (split)
      return segment_of(operation.data.bytes(), member, size_);
    return receivers.empty() || std::ranges::count(receivers, member) > 0 ? operation.data.bytes()
                                                                          : byte_span();
  };
  for (const int peer : peers_)
    if (rank_ == root || peer == root)
      add(peer, rank_ == root, piece(rank_ == root ? peer : rank_));
  exchange();
  if (!split)
    return;
  for (const int peer : peers_) {
    if (peer != root)
      add(peer, true, piece(rank_));
    if (rank_ != root)
      add(peer, false, piece(peer));
  }
  exchange();
}

void host_collectives::run_reduction(const collective& operation) {
  const auto whole = operation.data.bytes();
  const auto length = round_bytes_ / size_ / alignment * alignment;
  if (operation.kind == collective_kind::reduce_scatter) {
    const auto share = whole.size() / size_;
    combine(operation, divide_up(share, length), false, [&](int member, size_t round) {
      return part_of(part_of(whole, member, share), round, length);
    });
  } else if (operation.kind == collective_kind::all_reduce && pays_to_split(operation)) {
    combine(operation, divide_up(whole.size(), length * size_), true,
            [&](int member, size_t round) {
              return segment_of(part_of(whole, round, length * size_), member, size_);
            });
  } else {
    combine(operation, divide_up(whole.size(), length), false, [&](int member, size_t round) {
      return operation.kind == collective_kind::all_reduce || member == operation.root
                 ? part_of(whole, round, length)
                 : byte_span();
    });
  }
}

/// A round brings each member the others' terms for its piece. If the operation `spreads`, it also
/// brings everyone the results of the round before.
void host_collectives::combine(const collective& operation, size_t rounds, bool spreads,
                               const piece_function& piece) {
  for (size_t round = 0; round == 0 || round < rounds + (spreads ? 1 : 0); ++round) {
    const auto own = piece(rank_, round);
    const bool has_results = spreads && round > 0;
    scratch_.resize(std::max(scratch_.size(), own.size() * peers_.size()));
    places_[rank_] = own.data();
    for (auto* free = scratch_.data(); const int peer : peers_) {
      places_[peer] = std::exchange(free, free + own.size());
      add(peer, true, piece(peer, round));
      add(peer, true, has_results ? piece(rank_, round - 1) : byte_span());
      add(peer, false, {places_[peer], own.size()});
      add(peer, false, has_results ? piece(peer, round - 1) : byte_span());
    }
    exchange();
    fold({operation.data.type, operation.how, places_, std::array{own.data()}, own.size()});
  }
}

} // namespace troupe
