#pragma once

#include "actors/disk/checkpoint_shelf.hpp"
#include "actors/disk/run_folder.hpp"
#include "actors/wire/messages.hpp"

#include <fstream>
#include <map>

namespace troupe {

/// Takes in the models and checkpoints that workers send, and hands checkpoints back out.
/// Its calls wait for the disk, so the job makes them on a thread of their own.
class file_desk {
public:
  struct receipt {
    std::string error;
    std::string path; ///< Set once the file is whole and on disk.
  };

  struct delivery {
    std::optional<file_chunk> chunk; ///< None if no checkpoint can be used.
    std::vector<std::string> complaints;
  };

  file_desk(const std::filesystem::path& out, folder_ownership ownership, int keep_checkpoints);

  receipt take(const file_chunk& chunk);
  delivery fetch(const chunk_wanted& wanted);

  /// Drops what a worker has sent of an unfinished file.
  void abandon(worker_id worker) { uploads_.erase(worker); }

private:
  struct upload {
    explicit upload(const std::filesystem::path& temporary) : file(temporary) {}

    staged_file file;
    file_digest digest;
  };

  std::string store(const file_chunk& chunk);

  std::filesystem::path out_;
  folder_ownership ownership_;
  checkpoint_shelf shelf_;
  std::map<worker_id, upload> uploads_;
  std::optional<checkpoint_shelf::checkpoint> offered_;
  std::ifstream offered_state_;
};

} // namespace troupe
