#pragma once

namespace troupe {

/// The part of a worker that has not been given one.
inline constexpr int no_part = -1;

/// A member's place in a generation whose model is split into **parts**: the shards of tensor
/// parallelism, or towers. The members that hold one part are **twins**, numbered in the order of
/// their ranks. The twins of one number, one from each part, are a **replica**.
struct mesh_seat {
  int part = no_part;
  int twin = 0;
  int twins = 1;
  int replicas = 1;   ///< Those that are complete. Twins beyond them belong to none.
  int first_part = 0; ///< That of rank 0.
  bool twins_on_one_node = false;
  bool replica_on_one_node = false;

  /// Whether no member has a part yet, so that all get the whole state and cut theirs from it.
  bool from_whole = false;
  /// Otherwise the twin whose state the newcomers of this part get; -1 if there are none.
  int source_twin = -1;
  /// Whether rank 0 is to write a checkpoint first, for which it needs all parts.
  bool save = false;
};

} // namespace troupe
