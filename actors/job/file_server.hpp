#pragma once

#include "actors/disk/checkpoint_store.hpp"
#include "actors/disk/run_folder.hpp"
#include "actors/protocol/messages.hpp"
#include "actors/shelf/checkpoint_shelf.hpp"

#include <map>

namespace troupe {

/// Takes in the models and checkpoints that workers send, and hands checkpoints back out.
/// Its calls wait for a disk or a store, so the job makes them on a thread of their own. They throw
/// `std::runtime_error`.
class file_server {
public:
  struct receipt {
    std::string path;
    std::string complaint; ///< Of what went wrong after the file was safe.
  };

  struct choice {
    std::optional<checkpoint_found> found; ///< None if no checkpoint can be used.
    std::vector<std::string> complaints;
  };

  /// `shelf` is null without `job.checkpoints`.
  file_server(const std::filesystem::path& out, folder_ownership ownership, int keep_checkpoints,
              std::shared_ptr<const checkpoint_shelf> shelf);

  /// `first` is the worker that has the file's first part.
  file_piece take(const file_chunk& chunk, worker_id first);

  /// Gives a file whose bytes are all stored its name, and drops the oldest checkpoints.
  receipt commit(file_attempt whole);

  /// Drops what has come of an unfinished file.
  void abandon(int64_t attempt) { uploads_.erase(attempt); }

  /// The newest sound checkpoint, in `--out` or in the store. It stays chosen until one is
  /// committed, or it is `rejected`.
  choice choose();
  void reject();

  std::string read(const chunk_wanted& wanted) const;

private:
  receipt shelve(const shelved_checkpoint& checkpoint) const;

  std::filesystem::path out_;
  folder_ownership ownership_;
  checkpoint_store checkpoints_;
  std::shared_ptr<const checkpoint_shelf> shelf_;
  std::map<int64_t, staged_file> uploads_; ///< By attempt.
  std::optional<checkpoint_found> chosen_;
  std::set<std::string> damaged_; ///< Prefixes in the store.
};

/// Keeps what a checkpoint in the store says of its model in `out`, if it can be read.
void copy_recipe(const checkpoint_shelf& shelf, const shelved_checkpoint& checkpoint,
                 const std::filesystem::path& out);

} // namespace troupe
