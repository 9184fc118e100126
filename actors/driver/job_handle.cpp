#include "actors/driver/cluster_link.hpp"

#include "base/errors.hpp"
#include "base/sleep.hpp"

#include <fmt/format.h>

#include <thread>

namespace troupe {
namespace {

job_info info_of(const job_status& job) {
  job_info info{.state = name_of(job.state),
                .ended = has_ended(job.state),
                .reason = job.reason,
                .out = job.out,
                .step = job.progress.step,
                .total_steps =
                    job.progress.total_steps == endless_steps ? 0 : job.progress.total_steps,
                .loss = job.progress.loss.value(),
                .generation = job.generation};
  for (const auto& member : job.members)
    if (member.rank >= 0)
      info.pids.push_back(member.pid);
  return info;
}

job_info unless_failed(const job_status& job) {
  if (job.state != job_state::failed)
    return info_of(job);
  const auto message = fmt::format("job {} failed: {}", job.id, job.reason);
  if (job.bad_input)
    throw input_error(message);
  throw std::runtime_error(message);
}

} // namespace

job_handle::job_handle(std::shared_ptr<detail::cluster_link> link, int64_t id)
    : link_(std::move(link)), id_(id) {}

job_info job_handle::status() const {
  return info_of(link_->calls().status(id_));
}

job_info job_handle::wait(const event_sink& on_event) const {
  return unless_failed(link_->calls().follow(id_, true, {.on_event = on_event}, {}).value());
}

std::optional<job_info> job_handle::wait_for(std::chrono::milliseconds timeout) const {
  std::stop_source expired;
  const std::jthread timer([&](const std::stop_token& done) {
    sleep_unless_stopped(done,
                         std::min<std::chrono::milliseconds>(timeout, std::chrono::years(100)));
    expired.request_stop();
  });
  auto end = link_->calls().follow(id_, false, {}, expired.get_token());
  if (!end)
    end = link_->calls().status(id_);
  return has_ended(end->state) ? std::optional(unless_failed(*end)) : std::nullopt;
}

void job_handle::scale(int workers) const {
  link_->calls().scale(id_, workers);
}

std::filesystem::path job_handle::checkpoint() const {
  return link_->calls().checkpoint(id_);
}

job_info job_handle::cancel() const {
  return info_of(link_->calls().cancel(id_));
}

} // namespace troupe
