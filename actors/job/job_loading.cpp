// How a checkpoint gets back to a job's workers.
#include "actors/job/job.hpp"

#include <fmt/format.h>

namespace troupe {

/// So that `status` is right after a restart.
void job::look_up_shelved_step() {
  const auto steps = std::make_shared<std::vector<int64_t>>();
  on_disk([steps, shelf = setup_.shelf](file_server&) { *steps = shelf->steps(); },
          [this, steps](const std::string&) {
            if (!steps->empty() && steps->front() > history_.history().checkpoint_step)
              history_.saved(steps->front());
          });
}

void job::on(const checkpoint_wanted& message) {
  if (!members_.has_member(message.worker))
    return;
  const auto made = std::make_shared<file_server::choice>();
  on_disk([made](file_server& files) { *made = files.choose(); },
          [this, made, message](const std::string& error) {
            if (error.empty())
              return offer_checkpoint(message.worker, *made);
            // An older checkpoint, or the start, would cost steps.
            if (told_once_.insert(error).second)
              events_->notice("the checkpoints cannot be read yet: " + error);
            later(std::chrono::seconds(1), [this, message] { on(message); });
          });
}

void job::offer_checkpoint(worker_id worker, const file_server::choice& made) {
  if (first_damage_.empty() && !made.complaints.empty())
    first_damage_ = made.complaints.front();
  // Starting afresh would bury what may yet be mended.
  if (!made.found && !ranked_ && !first_damage_.empty())
    return members_.stop({job_state::failed, first_damage_ + ", and no older one is sound", true});
  for (const auto& complaint : made.complaints)
    if (told_once_.insert(complaint).second)
      events_->notice(complaint);
  loading_ = made.found.value_or(checkpoint_found());
  if (!made.found)
    return members_.no_checkpoint();
  members_.file_moved();
  tell(worker, loading_);
}

void job::on(const chunk_wanted& message) {
  if (!members_.has_member(message.worker))
    return;
  const auto chunk = std::make_shared<file_chunk>(message.worker, 0, message.place.offset);
  on_disk([=](file_server& files) { chunk->bytes = files.read(message); },
          [=, this](const std::string& error) {
            if (!error.empty())
              return reject_checkpoint(message.worker, error);
            show_transfer("loading", message.step, message.place.end(), loading_.bytes);
            tell(message.worker, std::move(*chunk));
          });
}

void job::on(const piece_loaded& message) {
  if (!members_.has_member(message.worker))
    return;
  if (message.damage.empty())
    return show_transfer("loading", loading_.step, message.offset + piece_bytes, loading_.bytes);
  reject_checkpoint(message.worker,
                    fmt::format("cannot use the checkpoint {}: {}",
                                setup_.shelf->name_of(loading_.step), message.damage));
  settle_soon();
}

/// Its loaders are replaced, since they hold half of it.
void job::reject_checkpoint(worker_id finder, const std::string& complaint) {
  if (!members_.has_member(finder))
    return;
  if (first_damage_.empty())
    first_damage_ = complaint;
  if (told_once_.insert(complaint).second)
    events_->notice(complaint);
  transfer_.clear();
  on_disk([](file_server& files) { files.reject(); });
  members_.load_failed(finder);
}

} // namespace troupe
