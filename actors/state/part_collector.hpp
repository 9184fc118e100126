#pragma once

#include "actors/state/protocol.hpp"
#include "model/files/file_piece.hpp"

#include <deque>
#include <functional>
#include <map>
#include <optional>

namespace troupe {

enum class file_kind { checkpoint, model, best_model };

/// A worker has copied its part of a file, and keeps that until it is told that it is done.
struct part_offer {
  worker_id worker = 0;
  int64_t parcel = 0; ///< The worker's own number for it. Later ones have higher numbers.
  file_kind kind = file_kind::checkpoint;
  save_id id;
  part_outline outline;
};

/// One try at storing a file, for which all the parts have been offered.
struct file_attempt {
  int64_t number = 0;
  std::vector<part_offer> parts; ///< In their order.
  std::string prefix;            ///< Of its objects, if the workers store them by themselves.
  std::vector<file_piece> pieces;
  uint64_t stored_bytes = 0;

  const part_offer& first() const { return parts.front(); }
  bool is_whole() const { return stored_bytes == first().outline.file_bytes; }
};

/// Finds out which of the parts that workers offer make a file, and when each is to be stored.
/// Pure. A worker's files are stored in the order in which it made them, and only one checkpoint
/// at a time.
class part_collector {
public:
  /// What its owner is to do, in this order.
  struct news {
    std::vector<int64_t> abandoned;   ///< Attempts.
    std::vector<part_offer> dropped;  ///< Parts of no more use, whose workers are to be told.
    std::vector<part_offer> misfits;  ///< The first parts of files whose parts do not fit.
    std::vector<file_attempt*> begun; ///< Valid until the next call.
  };

  /// A part is offered again after a broken connection, and its attempt then starts anew.
  void offered(const part_offer& offer);

  /// The worker has gone, and so have the files that need it.
  void forget(worker_id worker);

  /// One of the parts of that checkpoint will not come.
  void give_up(const save_id& id);

  /// The same for all files of a kind. Workers drop a model by themselves when they are fenced.
  void give_up(file_kind kind, std::optional<worker_id> of_worker = {});

  /// Null if it has been abandoned.
  file_attempt* find(int64_t attempt);

  /// Ends an attempt, and has another made with the same parts.
  void retry(int64_t attempt);
  void retry_all();

  /// Ends an attempt for good. It is up to the owner to tell its workers.
  void finish(int64_t attempt);

  /// `may_come` says whether more parts of a file can still be offered.
  news settle(const std::function<bool(const save_id&)>& may_come);

  /// Whether all the parts of some checkpoint are at hand.
  bool has_whole_checkpoint() const;

private:
  /// The offers for one file, and its attempt if that has a number.
  struct file {
    file_attempt attempt;

    const part_offer& any() const { return attempt.parts.front(); }
    bool has_all_parts() const { return std::ssize(attempt.parts) == any().outline.count; }
  };

  void drop_if(const std::function<bool(const file&)>& test);
  void end_attempt(file& which);
  void remember_as_ended(const part_offer& offer);
  bool is_next(const file& which) const;

  std::deque<file> files_;
  std::deque<save_id> ended_; ///< The latest shared checkpoints that want no more parts.
  int64_t attempts_ = 0;
  news news_;
};

} // namespace troupe
