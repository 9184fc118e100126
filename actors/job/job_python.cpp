// What only the job of a Python script does.
#include "actors/job/job.hpp"

namespace troupe {

void job::note_python_report(const member_report& report) {
  if (!members_.has_member(report.worker))
    return;
  if (report.wants_briefing)
    staging_.asks(report.worker);
  if (report.leads)
    leader_ = report.worker;
  if (!report.failure.empty())
    thrower_ = report.worker;
}

void job::tend_newcomers() {
  // Holders brief between two steps, which those of a paused job do not come to.
  if (!members_.keeps_state() || members_.state() == job_state::paused)
    on(briefing{});
  for (const auto id : staging_.take_released())
    members_.online(id, workers_.at(id).pid);
  if (const auto news = staging_.news(); std::exchange(newcomers_told_, news) != news)
    for (const auto& [id, link] : workers_)
      tell(id, news);
}

void job::on(const briefing& message) {
  for (const auto id : staging_.brief())
    tell(id, message);
}

void job::on(const python_traceback& message) {
  if (!events_ || !workers_.contains(message.worker))
    return;
  setup_.folder->append_log(message.worker, message.text);
  logs_.add({{.rank = workers_.at(message.worker).rank,
              .text = message.text,
              .is_error = true,
              .shown = told_once_.insert(message.text).second}});
}

} // namespace troupe
