// How models and checkpoints get from a job's workers into its folder, or its store.
#include "actors/job/job.hpp"

#include <fmt/format.h>

namespace troupe {

void job::on_disk(std::function<void(file_server&)> work,
                  std::function<void(const std::string& error)> then) {
  if (!disk_thread_)
    return;
  send(disk_thread_, local_task{[this, work = std::move(work), then = std::move(then),
                                 files = files_, post = own_poster()] {
         std::string error;
         try {
           work(*files);
         } catch (const std::runtime_error& failure) {
           error = failure.what();
         }
         post([=, this] {
           if (!events_ || !then)
             return;
           then(error);
           settle_soon();
         });
       }});
}

void job::show_transfer(const char* verb, int64_t step, uint64_t done, uint64_t bytes) {
  members_.file_moved();
  transfer_ = done >= bytes ? ""
                            : fmt::format("{} step {}: {}% of {} MB", verb, step,
                                          100 * done / bytes, bytes / 1'000'000);
}

void job::on(const part_offer& message) {
  if (!members_.has_member(message.worker))
    return;
  tend_folder();
  parts_.offered(message);
  last_offer_ = clock::now();
  settle_soon();
}

void job::tend_parts() {
  if (!events_)
    return;
  // What was to say that a part will not come can be lost with a connection.
  const bool is_patient = clock::now() - last_offer_ < setup_.settings.step_timeout;
  const auto news =
      parts_.settle([&](const save_id& id) { return is_patient && members_.expects_parts_of(id); });
  for (const auto attempt : news.abandoned)
    on_disk([attempt](file_server& files) { files.abandon(attempt); });
  for (const auto& part : news.dropped)
    tell(part.worker, part_done{part.parcel});
  for (const auto& part : news.misfits)
    fail_checkpoint(part.id.step, "the workers' parts of it do not fit together");
  for (auto* attempt : news.begun) {
    const auto& first = attempt->first();
    if (setup_.shelf && first.kind == file_kind::checkpoint &&
        diverted_ != std::pair(first.worker, first.parcel))
      attempt->prefix = checkpoint_shelf::new_prefix(first.id.step);
    for (const auto& part : attempt->parts)
      tell(part.worker,
           part_order{part.parcel, attempt->number, first.outline.header_bytes, attempt->prefix});
  }
  members_.set_saving(parts_.has_whole_checkpoint());
}

void job::on(file_chunk&& message) {
  const auto* attempt = parts_.find(message.attempt);
  if (attempt == nullptr || !members_.has_member(message.worker))
    return;
  const auto news = std::make_shared<piece_stored>(message.worker, message.attempt);
  on_disk([news, first = attempt->first().worker,
           chunk = std::make_shared<file_chunk>(std::move(message))](
              file_server& files) { news->piece = files.take(*chunk, first); },
          [this, news](const std::string& error) {
            news->error = error;
            tell(news->worker, chunk_taken{news->attempt});
            on(*news);
          });
}

void job::on(const piece_stored& message) {
  auto* attempt = parts_.find(message.attempt);
  if (attempt == nullptr || !events_)
    return;
  if (!message.error.empty())
    return end_attempt(message.attempt, "", message.error);
  attempt->pieces.push_back(message.piece);
  attempt->stored_bytes += message.piece.place.bytes;
  show_transfer("saving", attempt->first().id.step, attempt->stored_bytes,
                attempt->first().outline.file_bytes);
  if (progress_.step == progress_.total_steps)
    history_.busy();
  if (!attempt->is_whole())
    return;
  const auto made = std::make_shared<file_server::receipt>();
  on_disk([made, whole = *attempt](file_server& files) { *made = files.commit(whole); },
          [this, made, number = attempt->number](const std::string& error) {
            if (!made->complaint.empty() && told_once_.insert(made->complaint).second)
              events_->notice(made->complaint);
            end_attempt(number, made->path, error);
          });
}

void job::end_attempt(int64_t number, const std::string& path, const std::string& error) {
  const auto* found = parts_.find(number);
  if (found == nullptr)
    return;
  const auto attempt = *found;
  const auto& first = attempt.first();
  const auto has_left = [this](const part_offer& part) {
    return !members_.has_member(part.worker);
  };
  transfer_.clear();
  settle_soon();
  if (!attempt.prefix.empty() && !error.empty() && std::ranges::none_of(attempt.parts, has_left)) {
    if (std::exchange(store_error_, error) != error)
      events_->notice(fmt::format("the checkpoint of step {} goes to {} instead: {}", first.id.step,
                                  setup_.record.out, error));
    diverted_ = {first.worker, first.parcel};
    return parts_.retry(number);
  }
  parts_.finish(number);
  for (const auto& part : attempt.parts)
    tell(part.worker, part_done{part.parcel, error.empty()});
  if (!attempt.prefix.empty() && error.empty())
    store_error_.clear();
  note_file(first.kind, first.id.step, path, error);
}

void job::note_file(file_kind kind, int64_t step, const std::string& path,
                    const std::string& error) {
  if (kind == file_kind::best_model) {
    if (!error.empty())
      events_->notice(fmt::format("the best model, of step {}, is not saved: {}", step, error));
  } else if (kind == file_kind::model && !error.empty()) {
    if (std::exchange(model_error_, error) != error)
      events_->notice(
          fmt::format("the model is not saved: {}; the workers keep it and try again", error));
  } else if (kind == file_kind::model) {
    model_error_.clear();
    members_.stop({job_state::completed, "reached its last step"});
  } else if (!error.empty()) {
    fail_checkpoint(step, error);
  } else {
    checkpoint_error_.clear();
    last_checkpoint_ = clock::now();
    history_.saved(step);
    events_->checkpoint(step, path);
    answer_all(awaiting_checkpoint_, {.status = status(), .path = path});
    members_.saved(step);
  }
}

void job::fail_checkpoint(int64_t step, const std::string& error) {
  checkpoint_failed(fmt::format("no checkpoint of step {}: {}", step, error), error);
  members_.saved(no_step);
}

void job::on(const export_failed& message) {
  if (!members_.has_member(message.worker))
    return;
  const auto error = "a worker could not copy the state: " + message.why;
  checkpoint_failed(
      fmt::format("no checkpoint was taken at step {}, as {}", message.id.step, error), error);
  parts_.give_up(message.id);
  members_.saved(no_step);
  settle_soon();
}

void job::checkpoint_failed(const std::string& message, const std::string& error) {
  transfer_.clear();
  if (std::exchange(checkpoint_error_, error) != error)
    events_->notice(message);
  answer_all(awaiting_checkpoint_, {.refused = {message}});
}

} // namespace troupe
