#pragma once

#include "net/comm/communicator.hpp"

namespace troupe {

/// A flat row of gradients. Each parameter has a slot in it, and slots are numbered across groups.
struct gradient_group {
  int64_t size = 0;
  int64_t element_bytes = 4;
  std::vector<int64_t> slot_starts;
  reduction how = reduction::sum;
  bool of_part = false; ///< Whether only the replicas of one part of a split model sum it.
};

/// Consecutive slots of a group that are reduced in one operation.
struct gradient_bucket {
  size_t group = 0;
  int64_t begin = 0;
  int64_t end = 0;
  size_t first_slot = 0;
  size_t end_slot = 0;
};

/// Sums gradients over the members in buckets, each of which leaves once backward has filled it.
/// A step is `begin`, any number of passes, `start_rest`, and the world's `wait`.
class gradient_exchange {
public:
  /// Gives a bucket's memory, with zeros in the slots that have got no gradient.
  using packer = std::function<buffer(const gradient_bucket&)>;

  gradient_exchange(int64_t bucket_bytes, packer pack)
      : bucket_bytes_(bucket_bytes), pack_(std::move(pack)) {}

  /// Groups `of_part` come first, and are summed in `data_group`.
  void begin(communicator& world, communicator* data_group, std::vector<gradient_group> groups);

  /// Whether buckets leave before `start_rest`. If not, each group is one bucket.
  bool overlaps() const;

  /// Buckets leave only during a step's `last` backward pass.
  void begin_pass(bool last);

  /// Whether this pass has brought the slot's gradient before.
  bool has_arrived(size_t slot) const { return arrived_[slot]; }
  void arrive(size_t slot);

  /// Starts all buckets that are left. It waits for the data group, if there is one.
  void start_rest();

private:
  void start_next();

  int64_t bucket_bytes_;
  packer pack_;
  communicator* world_ = nullptr;
  communicator* data_group_ = nullptr;
  std::vector<gradient_group> groups_;
  std::vector<gradient_bucket> buckets_;
  size_t started_ = 0;
  bool last_pass_ = false;
  std::vector<bool> arrived_;
  size_t arrived_in_order_ = 0; ///< All slots before this one have arrived.
};

} // namespace troupe
