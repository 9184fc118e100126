#include "net/comm/gloo_collectives.hpp"

#include "net/comm/fold.hpp"

#include <array>

namespace troupe {
namespace {

// It bounds the scratch memory. Each round waits for several threads to wake, so few are best.
constexpr size_t gloo_chunk_bytes = size_t{16} << 20;

// From here on, two members gain more by sharing the sums than they lose by another round.
constexpr size_t least_shared_sum_bytes = size_t{4} << 20;

constexpr int signature_tag = 0;

// Gloo ends the process when a message is longer than its receiver expects. Under a tag made from
// the signature, such messages do not meet.
int tag_for(uint64_t signature) {
  constexpr uint64_t prime = 1'000'000'007;
  return 1 + static_cast<int>(signature % prime);
}

} // namespace

gloo_collectives::gloo_collectives(gloo_mesh& mesh, int rank, int size)
    : mesh_(mesh), rank_(rank), size_(size) {
  // Each member starts with its neighbour, so that they do not all send to one at once.
  for (int distance = 1; distance < size; ++distance)
    peers_.push_back((rank + distance) % size);
}

// When split, a round carries the inputs of one chunk to the members that own its segments, and
// the finished segments of the chunk before to everyone.
void gloo_collectives::run(const host_operation& operation) {
  operation_ = operation;
  signature_ = operation.signature();
  tag_ = tag_for(signature_);
  mesh_.receive(peers_.back(), signature_tag,
                std::as_writable_bytes(std::span(&neighbours_signature_, 1)));
  mesh_.send(peers_.front(), signature_tag, std::as_writable_bytes(std::span(&signature_, 1)));

  const bool split = operation.pays_to_split(size_) ||
                     (!operation.is_broadcast() && operation.data.size() >= least_shared_sum_bytes);
  const chunks cuts(operation.data, gloo_chunk_bytes, split ? size_ : 1);
  for (size_t index = 0; index < cuts.count() + (split ? 1 : 0); ++index) {
    start_inputs(cuts, index, split);
    if (split && index > 0)
      start_results(cuts, index - 1);
    if (index == 0) {
      mesh_.finish(1);
      if (neighbours_signature_ != signature_)
        throw disagreement(rank_, peers_.back());
    }
    mesh_.finish();
    if (!operation.is_broadcast())
      fold_inputs(cuts.segment(index, split ? rank_ : 0));
  }
}

void gloo_collectives::start_inputs(const chunks& cuts, size_t index, bool split) {
  const auto share = [&](int member) { return cuts.segment(index, split ? member : 0); };
  const auto own = share(rank_);
  if (!operation_.is_broadcast()) {
    scratch_.resize(std::max(scratch_.size(), own.size() * peers_.size()));
    for (const int peer : peers_)
      mesh_.receive(peer, tag_, scratch_for(peer, own.size()));
  } else if (rank_ != operation_.root) {
    mesh_.receive(operation_.root, tag_, own);
    return;
  }
  for (const int peer : peers_)
    mesh_.send(peer, tag_, share(peer));
}

void gloo_collectives::start_results(const chunks& cuts, size_t index) {
  for (const int peer : peers_) {
    if (rank_ != operation_.root)
      mesh_.receive(peer, tag_, cuts.segment(index, peer));
    if (peer != operation_.root)
      mesh_.send(peer, tag_, cuts.segment(index, rank_));
  }
}

void gloo_collectives::fold_inputs(byte_span own) {
  std::vector<const std::byte*> inputs(size_, own.data());
  for (const int peer : peers_)
    inputs[peer] = scratch_for(peer, own.size()).data();
  fold({operation_.type, operation_.how, inputs, std::array{own.data()}, own.size()});
}

byte_span gloo_collectives::scratch_for(int peer, size_t bytes) {
  const auto place = static_cast<size_t>(peer < rank_ ? peer : peer - 1);
  return byte_span(scratch_).subspan(place * bytes, bytes);
}

} // namespace troupe
