#pragma once

#include "actors/state/status.hpp"
#include "base/unique_fd.hpp"

#include <filesystem>
#include <string_view>
#include <sys/types.h>

namespace troupe {

/// A folder is a job's for as long as it has the very `events.jsonl` that the job has open.
struct folder_ownership {
  std::filesystem::path events;
  ino_t inode = 0;

  /// True also if the disk gives no answer but an error.
  bool holds() const;
};

/// A job's `--out`, locked for as long as the job runs, with its events and its logs.
class run_folder {
public:
  enum class mode {
    fresh,      ///< The folder must not hold a run.
    new_folder, ///< Makes a folder inside the given one.
    resume,     ///< Goes on with the run that is there, if any.
    adopt,      ///< The run is ours from before a restart.
  };

  /// How far the events that were there already had come.
  struct history {
    int64_t generation = 0;
    int64_t step = 0;
    int64_t bytes = 0;
    double step_time = 0;   ///< Of the last `step` event, in Unix seconds.
    std::string checkpoint; ///< Where the last one went.
    int64_t checkpoint_step = -1;
  };

  /// `is_saved_elsewhere` says that `job.checkpoints` has a checkpoint. Throws `input_error`.
  run_folder(const std::filesystem::path& out, mode how, bool is_saved_elsewhere = false);

  const std::filesystem::path& path() const { return path_; }
  const history& past() const { return past_; }

  const folder_ownership& ownership() const { return ownership_; }

  /// After the folder was deleted: makes it again, with all events so far. If another job has taken
  /// it meanwhile, it moves to a new one beside it. Throws `std::system_error`.
  void restore();

  /// Appends whole lines to `events.jsonl`, all or none. Throws `std::system_error`.
  void append_events(std::string_view lines);

  /// The length of `events.jsonl`.
  int64_t event_bytes() const { return event_bytes_; }

  /// Appends to a worker's log, as far as the disk allows.
  void append_log(worker_id worker, std::string_view text) const;

  /// Removes what a run that never trained has made, so that the same command can be tried again.
  void discard();

private:
  void open_events(mode how, bool is_saved_elsewhere);
  void note_ownership();
  void read_past();

  std::filesystem::path path_;
  bool made_folder_ = false;
  unique_fd events_;
  folder_ownership ownership_;
  int64_t event_bytes_ = 0;
  history past_;
};

} // namespace troupe
