#pragma once

namespace troupe {

/// The part of a worker that has not been given one.
inline constexpr int no_part = -1;

/// A member's place in a generation whose model is split into **parts**: the shards of tensor
/// parallelism, or towers. The replicas of one part are a **data group**, numbered in the order of
/// their ranks. The members of one number, one from each part, are a **model group**.
struct mesh_seat {
  int part = no_part;
  int data_rank = 0;
  int data_size = 1;
  int model_groups = 1; ///< Those that are complete. Replicas beyond them belong to none.
  int first_part = 0;   ///< That of rank 0.
  bool data_group_on_one_node = false;
  bool model_group_on_one_node = false;

  /// Whether no member has a part yet, so that all get the whole state and cut theirs from it.
  bool from_whole = false;
  /// Otherwise the replica whose state the newcomers of this part get; -1 if there are none.
  int source_data_rank = -1;
  /// Whether rank 0 is to write a checkpoint first, for which it needs all parts.
  bool save = false;
};

} // namespace troupe
