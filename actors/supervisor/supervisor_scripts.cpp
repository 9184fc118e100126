// The supervisor's dealings with launched scripts. One that was submitted drives a group, whose
// workers are its runners.
#include "actors/supervisor/supervisor.hpp"

#include "actors/script/script_job.hpp"

#include <fmt/format.h>

namespace troupe {

job_found supervisor::open_script(const script_request& message) {
  if (!open_)
    return {.refused = {"the supervisor is stopping, and takes no more jobs"}};
  const bool submitted = !message.launch.words.empty();
  for (const auto& [id, link] : scripts_)
    if (!submitted && link.open_as == message.terms.run_id)
      return find(id);

  const auto id = setup_.cluster.next_job++;
  store_cluster();
  const auto handle = system().spawn<script_job>(
      script_setup{.rules = {id, message.terms, submitted, setup_.settings.connection_timeout},
                   .owner = caf::actor_cast<reader_actor>(message.owner),
                   .supervisor = caf::actor_cast<supervisor_actor>(this),
                   .beat_interval = setup_.settings.heartbeat_interval,
                   .beat_limit = beat_limit_});
  scripts_[id].handle = caf::actor_cast<job_actor>(handle);
  if (submitted)
    groups_[id] = {.handle = caf::actor_cast<driver_actor>(handle),
                   .terms = {.needs = {.cuda = message.gpus > 0,
                                       .gpus = milli{1000} * message.gpus,
                                       .group = id,
                                       .one_per_node = true}},
                   .launch = message.launch};
  else
    scripts_[id].open_as = message.terms.run_id;
  setup_.notice(fmt::format("job {} started", id));
  return find(id);
}

bool supervisor::close_if_unused(const std::optional<std::string>& ignored) {
  open_ = open_ && std::ranges::any_of(scripts_, [&](const auto& each) {
            return each.second.open_as && each.second.open_as != ignored;
          });
  return !open_;
}

void supervisor::end_script(job_id job) {
  auto& link = scripts_.at(job);
  link.ended = true;
  link.open_as.reset();
  if (groups_.contains(job))
    end_group(job);
}

} // namespace troupe
