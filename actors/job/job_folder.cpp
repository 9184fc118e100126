// How a job keeps hold of its --out, whatever others do to that.
#include "actors/job/job.hpp"

#include "base/errors.hpp"

#include <fmt/format.h>

namespace troupe {

void job::adopt_folder() {
  try {
    setup_.folder = std::make_shared<run_folder>(setup_.record.out, run_folder::mode::adopt);
  } catch (const input_error& error) {
    // Its workers still hold the state, so it needs some place to save that.
    setup_.folder = std::make_shared<run_folder>(setup_.state->path() / "rescued",
                                                 run_folder::mode::new_folder);
    setup_.record.out = setup_.folder->path();
    own_poster()([this, why = std::string(error.what())] {
      events_->notice(fmt::format("{}; the job now writes to {}", why, setup_.record.out));
    });
  }
}

void job::open_files() {
  files_ = std::make_shared<file_server>(setup_.record.out, setup_.folder->ownership(),
                                         setup_.settings.keep_checkpoints, setup_.shelf);
}

/// Once a second.
void job::watch_folder() {
  // An `rm -r` that is still at work would fail on a new file.
  const bool missed = !setup_.folder->ownership().holds();
  if (missed && !std::exchange(folder_missed_, true))
    return;
  folder_missed_ = false;
  tend_folder();
  if (history_.history().checkpoint_step != no_step && !setup_.shelf &&
      !checkpoint_store::has_any(setup_.record.out)) {
    events_->notice("its checkpoints were deleted, so it takes another");
    history_.saved(no_step);
    members_.no_checkpoint();
    checkpoint_owed_ = true;
  }
  checkpoint_owed_ = checkpoint_owed_ && !members_.request_checkpoint();
}

void job::tend_folder() {
  if (setup_.folder->ownership().holds())
    return;
  try {
    setup_.folder->restore();
  } catch (const std::system_error&) {
    return; // The next try is a second away, and a checkpoint that fails says why.
  }
  const auto old = std::exchange(setup_.record.out, setup_.folder->path());
  parts_.retry_all();
  open_files();
  events_->reopen();
  events_->notice(
      old == setup_.record.out
          ? old + " has lost its events.jsonl, which is now back"
          : fmt::format("{} was deleted, and is another job's now; this one writes to {}", old,
                        setup_.record.out));
  stored_revision_ = -1;
}

} // namespace troupe
