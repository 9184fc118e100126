// The supervisor's dealings with agents.
#include "actors/supervisor/supervisor.hpp"

#include <fmt/format.h>
#include <set>

namespace troupe {

std::optional<std::string> supervisor::node_of_sender() {
  const auto found = node_names_.find(sender_as<caf::actor_addr>());
  return found == node_names_.end() ? std::nullopt : std::optional(found->second);
}

/// Empty if the name is another agent's and must not be changed.
std::string supervisor::name_for(const agent_hello& message) {
  if (const auto known = node_of_sender())
    return *known;
  const auto& wish = message.offer.name;
  for (int number = 1;; ++number) {
    auto name = number == 1 ? wish : fmt::format("{}-{}", wish, number);
    const auto holder = nodes_.find(name);
    if (holder == nodes_.end())
      return name;
    // An agent that merely has the host's name is not taken for a node that may yet come back.
    const auto& life = holder->second.life;
    if (message.may_rename ? !life.connected() && holder->second.handle : !life.answers())
      return name;
    if (!message.may_rename)
      return {};
  }
}

void supervisor::on(const agent_hello& message) {
  const auto agent = sender_as<agent_actor>();
  auto offer = message.offer;
  offer.name = name_for(message);
  if (offer.name.empty())
    return send(agent, dismissal{fmt::format("a node called {} has joined already; give this one "
                                             "another --name",
                                             message.offer.name)});
  auto& link = nodes_[offer.name];
  if (link.handle && link.handle != agent && node_names_.erase(link.handle.address()) > 0)
    send(link.handle, dismissal{"another agent took this node's name while it was silent"});
  const bool restarted = link.handle != agent;
  link = {.handle = agent};
  link.life.heard();
  node_names_[agent.address()] = offer.name;
  monitor(agent);
  pool_.add_node(offer);
  if (restarted)
    pool_.forgive_gpus(offer.name);
  send(agent, agent_welcome{offer.name});
  setup_.notice(fmt::format("node {} joined from {}", offer.name, offer.address));
  await_more_nodes();
  note_new_room();
  reconcile(offer.name, message);
  review_node(offer.name);
}

/// Brings the pool level with what an agent really runs.
void supervisor::reconcile(const std::string& node, const agent_hello& message) {
  std::set<worker_id> strays(message.workers.begin(), message.workers.end());
  for (const auto id : pool_.workers_on(node)) {
    if (workers_.at(id).dead)
      continue;
    if (strays.erase(id) > 0) {
      request_data(node, pool_.find(id)->job);
      continue;
    }
    const auto exit = std::ranges::find(message.exits, id, &worker_exit::worker);
    tell_job(exit != message.exits.end()
                 ? news_of(*exit)
                 : worker_news{id, worker_news::kind::gone, "was lost with its agent",
                               loss_kind::with_its_node});
    drop(id);
  }
  for (const auto id : strays)
    send(nodes_.at(node).handle, kill_worker{id});
}

void supervisor::on(const data_opened& message) {
  const auto node = node_of_sender();
  if (!node || !nodes_.at(*node).data.contains(message.job))
    return;
  auto& data = nodes_.at(*node).data;
  data[message.job] = message;
  if (const auto job = jobs_.find(message.job); job != jobs_.end() && !message.summary.empty() &&
                                                !std::exchange(job->second.told_of_data, true))
    send(job->second.handle, data_described{message.summary});
  bool in_use = false;
  for (const auto id : pool_.workers_on(*node)) {
    if (pool_.find(id)->job != message.job)
      continue;
    in_use = true;
    if (!workers_.at(id).decoded)
      announce(id);
  }
  if (!in_use && message.error.empty())
    send(nodes_.at(*node).handle, close_data{message.job});
  else if (!in_use)
    avoid_node(message.job, *node, message.error);
  // The next worker that is placed there gets a new try.
  if (!in_use || !message.error.empty())
    data.erase(message.job);
}

void supervisor::on(const node_checkup& message, caf::typed_response_promise<node_findings> reply) {
  const node_findings silence{{{"agent", finding::verdict::failed,
                                "it does not answer; see whether the machine is up, and start "
                                "`troupe agent` there again"}}};
  const auto link = nodes_.find(message.node);
  if (link == nodes_.end() || !link->second.life.answers()) {
    reply.deliver(silence);
    return;
  }
  const std::chrono::seconds patience(message.what == node_checkup::kind::inspect ? 75 : 10);
  request(link->second.handle, patience, message)
      .then([reply](node_findings& found) mutable { reply.deliver(std::move(found)); },
            [reply, silence](const caf::error&) mutable { reply.deliver(silence); });
}

/// Draws the conclusions from a change in whether a node answers.
void supervisor::review_node(const std::string& node) {
  if (!nodes_.contains(node))
    return;
  const auto& link = nodes_.at(node);
  const bool usable = link.life.answers() && !link.leaving;
  pool_.set_open(node, usable);
  for (const auto id : pool_.workers_on(node))
    review_worker(id);
  forget_if_deserted(node);
  if (usable)
    staff_jobs();
}

/// For a node whose agent has died: so have the workers that hung up with it.
void supervisor::give_up_node(const std::string& node) {
  for (const auto id : pool_.workers_on(node)) {
    if (const auto& link = workers_.at(id); !link.hung_up || link.life.connected())
      continue;
    tell_job({id, worker_news::kind::gone, "was lost with its agent", loss_kind::with_its_node});
    drop(id);
  }
}

void supervisor::forget_if_deserted(const std::string& node) {
  const auto link = nodes_.find(node);
  if (link == nodes_.end() || link->second.life.connected() || !pool_.workers_on(node).empty())
    return;
  pool_.remove_node(node);
  nodes_.erase(link);
}

} // namespace troupe
