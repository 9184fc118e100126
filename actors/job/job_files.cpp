// How models and checkpoints travel between a job's workers and its folder.
#include "actors/job/job.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

std::string transfer_text(const char* verb, const file_chunk& chunk) {
  return fmt::format("{} step {}: {}% of {} MB", verb, chunk.step,
                     100 * chunk.offset / std::max<uint64_t>(chunk.total, 1),
                     chunk.total / 1'000'000);
}

} // namespace

void job::on(file_chunk&& message) {
  if (!members_.has_member(message.worker))
    return;
  if (message.offset == 0)
    tend_folder();
  auto chunk = std::make_shared<file_chunk>(std::move(message));
  send(disk_thread_, local_task{[this, chunk, files = files_, post = own_poster()] {
         post([this, chunk, receipt = files->take(*chunk)] { on_stored(*chunk, receipt); });
       }});
}

void job::on_stored(const file_chunk& chunk, const file_server::receipt& receipt) {
  const bool failed = !receipt.error.empty();
  tell(chunk.worker, chunk_taken{chunk.transfer, !failed});
  members_.file_moved();
  transfer_ = failed || !receipt.path.empty() ? "" : transfer_text("saving", chunk);
  if (progress_.step == progress_.total_steps)
    history_.busy();
  if (!events_ || (!failed && receipt.path.empty()))
    return;

  if (chunk.kind == file_kind::best_model) {
    if (failed)
      events_->notice(
          fmt::format("the best model, of step {}, is not saved: {}", chunk.step, receipt.error));
  } else if (chunk.kind == file_kind::model && failed) {
    if (std::exchange(model_error_, receipt.error) != receipt.error)
      events_->notice(fmt::format("the model is not saved: {}; the workers keep it and try again",
                                  receipt.error));
  } else if (chunk.kind == file_kind::model) {
    model_error_.clear();
    members_.stop({job_state::completed, "reached its last step"});
  } else if (failed) {
    checkpoint_failed(fmt::format("no checkpoint of step {}: {}", chunk.step, receipt.error),
                      receipt.error);
    members_.saved(no_step);
  } else {
    checkpoint_error_.clear();
    last_checkpoint_ = clock::now();
    history_.saved(chunk.step);
    events_->checkpoint(chunk.step, receipt.path);
    answer_all(awaiting_checkpoint_, {.status = status(), .path = receipt.path});
    members_.saved(chunk.step);
  }
  settle_soon();
}

void job::on(const export_failed& message) {
  if (!members_.has_member(message.worker))
    return;
  const auto error = "a worker could not copy the state: " + message.why;
  checkpoint_failed(fmt::format("no checkpoint was taken at step {}, as {}", message.step, error),
                    error);
  members_.saved(no_step);
  settle_soon();
}

void job::checkpoint_failed(const std::string& message, const std::string& error) {
  transfer_.clear();
  if (std::exchange(checkpoint_error_, error) != error)
    events_->notice(message);
  answer_all(awaiting_checkpoint_, {.refused = {message}});
}

void job::on(const chunk_wanted& message) {
  if (!members_.has_member(message.worker))
    return;
  send(disk_thread_, local_task{[this, message, files = files_, post = own_poster()] {
         post([this, delivery = files->fetch(message)] { on_fetched(delivery); });
       }});
}

void job::on_fetched(const file_server::delivery& delivery) {
  if (!events_)
    return;
  if (!delivery.chunk && !ranked_ && !delivery.complaints.empty()) {
    // Starting afresh would bury what may yet be mended.
    members_.stop(
        {job_state::failed, delivery.complaints.front() + ", and no older one is sound", true});
    return settle_soon();
  }
  for (const auto& complaint : delivery.complaints)
    events_->notice(complaint);
  if (const auto& chunk = delivery.chunk) {
    members_.file_moved();
    transfer_ =
        chunk->offset + chunk->bytes.size() < chunk->total ? transfer_text("loading", *chunk) : "";
    return tell(chunk->worker, *chunk);
  }
  members_.no_checkpoint();
  settle_soon();
}

} // namespace troupe
