#pragma once

#include "actors/disk/checkpoint_store.hpp"
#include "actors/disk/run_folder.hpp"
#include "actors/protocol/messages.hpp"

#include <fstream>
#include <map>

namespace troupe {

/// Takes in the models and checkpoints that workers send, and hands checkpoints back out.
/// Its calls wait for the disk, so the job makes them on a thread of their own.
class file_server {
public:
  struct receipt {
    std::string error;
    std::string path; ///< Set once the file is whole and on disk.
  };

  struct delivery {
    std::optional<file_chunk> chunk; ///< None if no checkpoint can be used.
    std::vector<std::string> complaints;
  };

  file_server(const std::filesystem::path& out, folder_ownership ownership, int keep_checkpoints);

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

  std::filesystem::path out_;
  folder_ownership ownership_;
  checkpoint_store checkpoints_;
  std::map<worker_id, upload> uploads_;
  std::optional<checkpoint_store::checkpoint> offered_;
  std::ifstream offered_state_;
};

} // namespace troupe
