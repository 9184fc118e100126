#pragma once

#include "actors/shelf/shelved_pieces.hpp"
#include "model/files/file_source.hpp"

#include <set>

namespace troupe {

inline constexpr std::string_view checkpoint_prefix = "checkpoint-";

/// What a manifest says.
struct shelved_checkpoint {
  int64_t step = 0;
  std::string prefix; ///< Of its pieces.
  std::vector<file_piece> pieces;
};

/// Throws `damaged_checkpoint`.
shelved_checkpoint parse_manifest(std::string_view text, int64_t step);

/// Sorts `pieces`, and returns whether they follow each other from a file's start on.
bool put_in_order(std::vector<file_piece>& pieces);

/// The checkpoints in `job.checkpoints`, as the supervisor keeps them. Workers store the pieces of
/// each attempt under a prefix of its own, and only its manifest makes them a checkpoint.
///
/// Its calls wait for the store, and throw as that does.
class checkpoint_shelf {
public:
  /// Makes no request. `owner` names the job among all that ever run.
  checkpoint_shelf(std::string place, std::string owner, int keep, const s3_limits& limits = {});

  const std::string& owner() const { return owner_; }

  /// Where the pieces of a new attempt go.
  static std::string new_prefix(int64_t step);

  /// The steps that have a manifest, the newest first.
  std::vector<int64_t> steps() const;

  /// Leaves a mark for the job's workers to find. A job that has this place goes on undisturbed.
  void announce() const;

  /// From now on no job that had this place before commits or prunes anything.
  void claim() const;

  /// Writes the manifest, and returns the checkpoint's name for users.
  std::string commit(const shelved_checkpoint& whole) const;

  /// Removes the oldest checkpoints, and all pieces that no manifest names. So no other attempt may
  /// be under way.
  void prune(const shelved_checkpoint& newest) const;

  /// The newest whose manifest is sound and whose prefix is not among the `damaged`.
  std::optional<shelved_checkpoint> newest(const std::set<std::string>& damaged,
                                           std::vector<std::string>& complaints) const;

  file_source source_of(const shelved_checkpoint& checkpoint) const;

  std::string name_of(int64_t step) const;

private:
  shelved_checkpoint read(int64_t step) const;

  std::string place_;
  std::string owner_;
  int keep_;
  std::shared_ptr<object_store> store_;
};

} // namespace troupe
