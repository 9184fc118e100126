// The supervisor's dealings with worker groups. It reserves, starts and watches their workers; all
// else is between those and the driver.
#include "actors/supervisor/supervisor.hpp"

#include "base/text.hpp"

#include <fmt/format.h>

namespace troupe {

job_found supervisor::open_group(const group_request& message) {
  if (!open_)
    return {.refused = {"the supervisor is stopping, and takes no more groups"}};
  const auto id = setup_.cluster.next_job++;
  store_cluster();
  auto& link = groups_[id];
  link = {.handle = caf::actor_cast<driver_actor>(message.driver), .terms = message};
  link.terms.needs.group = id;
  monitor(link.handle);
  setup_.notice(fmt::format("group {} started", id));
  return {.job = id};
}

void supervisor::on(const group_change& message) {
  const auto found = groups_.find(message.group);
  if (found == groups_.end())
    return;
  auto& link = found->second;
  if (message.last) {
    send(link.handle, group_changed{message.request});
    return end_group(message.group);
  }
  for (const auto id : message.release)
    if (const auto* lent = pool_.find(id); lent != nullptr && lent->job == message.group)
      release(id);
  link.terms.needs.avoided_nodes.insert(message.avoid.begin(), message.avoid.end());
  link.request = message.request;
  link.awaited = message.add;
  link.shortage.clear();
  if (message.add == 0)
    send(link.handle, group_changed{message.request});
  staff(link);
  staff_jobs();
}

void supervisor::on(const output_taken& message) {
  if (const auto* lent = pool_.find(message.worker))
    send(nodes_.at(lent->terms.node).handle, message);
}

void supervisor::end_group(job_id group) {
  for (const auto id : pool_.workers_of(group))
    release(id);
  groups_.erase(group);
  if (!scripts_.contains(group))
    setup_.notice(fmt::format("group {} ended", group));
  staff_jobs();
}

void supervisor::staff(group_link& link) {
  if (link.awaited == 0)
    return;
  const auto granted = pool_.lend_all(link.terms.needs, link.awaited, link.terms.how);
  if (granted.empty()) {
    const auto reason = pool_.shortage(link.terms.needs, link.awaited);
    if (std::exchange(link.shortage, reason) != reason)
      send(link.handle, workers_lacking{reason});
    return;
  }
  link.awaited = 0;
  link.shortage.clear();
  send(link.handle, group_changed{link.request, granted});
  for (const auto& terms : granted)
    start_process(terms, link.launch);
}

/// The driver hears that the worker is gone once it has been reaped, if anyone can tell.
void supervisor::release(worker_id worker) {
  if (!workers_.at(worker).dead) {
    if (!nodes_.at(pool_.find(worker)->terms.node).life.answers())
      tell_group(
          {worker, worker_news::kind::gone, "was lost with its node", loss_kind::with_its_node});
    kill(worker);
  }
  forget(worker);
}

/// No state of a group's worker can be handed over, so one that is in any trouble is ended.
void supervisor::tell_group(worker_news news) {
  using kind = worker_news::kind;
  const auto& lent = *pool_.find(news.worker);
  const auto link = groups_.find(lent.job);
  if (link == groups_.end() || workers_.at(news.worker).dead || news.what == kind::heard)
    return;
  if (news.what == kind::must_leave && scripts_.contains(lent.job))
    return send(link->second.handle, news);
  const auto what = std::exchange(news.what, kind::gone);
  if (what == kind::must_leave)
    news.detail = "was told to leave, by SIGTERM or with its node";
  else if (what == kind::silent && nodes_.at(lent.terms.node).life.answers())
    news.detail = "gave no sign of life for " + format_duration(setup_.settings.connection_timeout);
  else if (what == kind::silent)
    news = {news.worker, kind::gone, "was lost with its node", loss_kind::with_its_node};
  send(link->second.handle, news);
  if (what != kind::gone)
    kill(news.worker);
}

group_status supervisor::describe(const group_link& link) const {
  const auto& needs = link.terms.needs;
  std::map<worker_id, seat> seats;
  for (const auto& place : link.seats)
    seats[place.worker] = place;
  std::vector<member_status> members;
  for (const auto id : pool_.workers_of(needs.group)) {
    const auto& terms = pool_.find(id)->terms;
    const auto& process = workers_.at(id);
    const auto& place = seats[id];
    members.push_back({id, process.pid, terms.node,
                       process.dead     ? member_state::lost
                       : place.rank < 0 ? member_state::starting
                                        : member_state::running,
                       place.rank, place.node_rank, place.local_rank, place.local_world_size,
                       terms.gpus});
  }
  std::ranges::stable_sort(members, {},
                           [](auto& each) { return static_cast<unsigned>(each.rank); });
  return {.id = needs.group,
          .program = needs.program,
          .driver = link.terms.driver_name,
          .reason = link.shortage,
          .wanted_workers = static_cast<int>(members.size()) + link.awaited,
          .cpus = needs.cpus,
          .gpus = needs.gpus,
          .resources = needs.resources,
          .members = std::move(members)};
}

} // namespace troupe
