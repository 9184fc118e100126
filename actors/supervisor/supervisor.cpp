#include "actors/supervisor/supervisor.hpp"

#include "actors/supervisor/world_coordinator_actor.hpp"
#include "base/errors.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

int beats_in_timeout(const cluster_settings& settings) {
  const auto interval = settings.heartbeat_interval.count();
  const auto beats = (settings.connection_timeout.count() + interval - 1) / interval;
  // The first beat only asks the question.
  return static_cast<int>(std::clamp<int64_t>(beats, 2, 1'000'000'000));
}

} // namespace

supervisor::supervisor(caf::actor_config& config, const supervisor_setup& setup)
    : basic_actor(config), setup_(setup), beat_limit_(beats_in_timeout(setup.settings)),
      pool_(setup.cluster.next_worker) {
  set_down_handler([this](const caf::down_msg& down) { on_down(down.source); });
}

supervisor::behavior_type supervisor::make_behavior() {
  return handlers<pong, leaving, agent_hello, worker_output, worker_exit, data_opened, worker_hello,
                  gpu_spoilt, workers_wanted, worker_returned, worker_evicted, job_ended,
                  output_taken, group_change, steps_lost>(
      [this]<class Message>(Message&& message) { on(std::forward<Message>(message)); },
      [this](const group_ranked& message) {
        if (const auto link = groups_.find(message.group); link != groups_.end())
          link->second.seats = message.seats;
      },
      [this](const group_request& message) { return open_group(message); },
      [this](const greeting&) {
        return greeting_reply{.cluster = setup_.cluster.cluster,
                              .durable = setup_.state != nullptr};
      },
      [this](const submission& message) {
        auto reply = make_response_promise<job_found>();
        submit(message, reply);
        return reply;
      },
      [this](const memory_measured& message) {
        // A newcomer also holds its first weights, and a part of the state in transit.
        if (const auto link = jobs_.find(message.job); link != jobs_.end())
          link->second.memory = message.bytes + message.bytes / 4;
      },
      [this](const script_request& message) { return open_script(message); },
      [this](const coordinator_query&) {
        if (!coordinator_)
          coordinator_ = system().spawn<world_coordinator_actor>(setup_.settings, beat_limit_);
        return coordinator_found{caf::actor_cast<caf::strong_actor_ptr>(coordinator_),
                                 setup_.settings.connection_timeout.count()};
      },
      [this](const job_query& message) { return find(message.job); },
      [this](const cluster_query&) { return survey(); },
      [this](const node_checkup& message) {
        auto reply = make_response_promise<node_findings>();
        on(message, reply);
        return reply;
      });
}

void supervisor::on_exit() {
  for (const auto& [id, link] : jobs_)
    send_exit(link.handle, caf::exit_reason::user_shutdown);
  for (const auto& [id, link] : scripts_)
    send_exit(link.handle, caf::exit_reason::user_shutdown);
  send_exit(std::exchange(coordinator_, nullptr), caf::exit_reason::user_shutdown);
  jobs_.clear();
  scripts_.clear();
  groups_.clear();
  nodes_.clear();
  workers_.clear();
}

void supervisor::open(const endpoint& address) {
  address_ = to_string(address);
  open_ = true;
  setup_.cluster.port = address.port;
  store_cluster();
  for (const auto& record : std::exchange(setup_.jobs, {}))
    try {
      adopt(record);
    } catch (const input_error& error) {
      setup_.notice(fmt::format("job {} is not adopted: {}", record.id, error.what()));
    }
  beat();
}

std::vector<std::pair<job_actor, job_command>> supervisor::close() {
  using kind = job_command::kind;
  open_ = false;
  std::vector<std::pair<job_actor, job_command>> running;
  // With a state folder, the jobs train on for the next supervisor to adopt.
  for (const auto& [id, link] : jobs_)
    if (!link.ended)
      running.push_back(
          {link.handle, {setup_.state ? kind::checkpoint : kind::checkpoint_and_cancel}});
  for (const auto& [id, link] : scripts_)
    if (!link.ended)
      running.push_back({link.handle, {kind::checkpoint_and_cancel}});
  return running;
}

void supervisor::store_cluster() {
  try {
    if (setup_.state)
      setup_.state->store(setup_.cluster);
  } catch (const std::system_error& error) {
    setup_.notice(error.what());
  }
}

void supervisor::beat() {
  std::vector<std::string> quiet_nodes;
  for (auto& [name, link] : nodes_) {
    const bool answered = link.life.answers();
    if (link.life.beat(beat_limit_))
      send(link.handle, ping{});
    else if (answered)
      quiet_nodes.push_back(name);
  }
  std::vector<worker_id> quiet_workers;
  // A crowd is asked in turns, but each worker at least four times in a timeout.
  constexpr int64_t questions_a_beat = 200;
  const auto turns = std::max<int64_t>(
      std::min<int64_t>(std::ssize(workers_) / questions_a_beat, beat_limit_ / 4), 1);
  ++beats_;
  for (auto& [id, link] : workers_) {
    if (!link.life.beat(beat_limit_))
      quiet_workers.push_back(id);
    else if ((id + beats_) % turns == 0)
      send(link.handle, ping{});
  }
  for (const auto& name : quiet_nodes) {
    setup_.notice(fmt::format("node {} fell silent", name));
    review_node(name);
  }
  for (const auto id : quiet_workers)
    review_worker(id);
  review_placement();
  later(setup_.settings.heartbeat_interval, [this] { beat(); });
}

void supervisor::on(const pong& message) {
  if (const auto worker = worker_ids_.find(sender_as<caf::actor_addr>());
      worker != worker_ids_.end() && workers_.contains(message.worker)) {
    workers_.at(message.worker).life.heard();
    review_worker(message.worker);
  } else if (const auto node = node_of_sender()) {
    auto& life = nodes_.at(*node).life;
    const bool woke = !life.answers();
    life.heard();
    note_free_memory(*node, message.free_memory);
    if (woke) {
      note_new_room();
      setup_.notice(fmt::format("node {} answers again", *node));
      review_node(*node);
    }
  }
}

void supervisor::on_down(const caf::actor_addr& peer) {
  if (auto worker = worker_ids_.extract(peer)) {
    if (const auto link = workers_.find(worker.mapped()); link != workers_.end()) {
      link->second.hung_up = link->second.life.answers();
      link->second.life.disconnect();
      review_worker(worker.mapped());
    }
  } else if (auto node = node_names_.extract(peer)) {
    auto& link = nodes_.at(node.mapped());
    setup_.notice(fmt::format("node {} {}", node.mapped(), link.leaving ? "left" : "was lost"));
    // A closed connection is not silence. Whoever still lives connects again at once.
    if (link.life.answers())
      later(2 * setup_.settings.connection_timeout, [this, name = node.mapped(),
                                                     agent = link.handle] {
        const auto same = nodes_.find(name);
        if (same != nodes_.end() && same->second.handle == agent && !same->second.life.connected())
          give_up_node(name);
      });
    link.life.disconnect();
    review_node(node.mapped());
  } else {
    const auto driven = [&](const auto& each) { return each.second.handle.address() == peer; };
    if (const auto group = std::ranges::find_if(groups_, driven); group != groups_.end())
      end_group(group->first);
  }
}

void supervisor::on(const leaving& message) {
  if (workers_.contains(message.worker)) {
    retire(message.worker);
  } else if (const auto node = node_of_sender()) {
    nodes_.at(*node).leaving = true;
    pool_.set_open(*node, false);
    for (const auto id : pool_.workers_on(*node))
      retire(id);
  }
}

cluster_found supervisor::survey() const {
  cluster_found found{.nodes = pool_.status(), .metrics = setup_.settings.metrics};
  for (auto& node : found.nodes) {
    node.silent = !nodes_.at(node.name).life.answers();
    for (const auto id : pool_.workers_on(node.name))
      if (const int pid = workers_.at(id).pid; pool_.find(id)->job == 0 && pid != 0)
        node.idle_pids.push_back(pid);
  }
  const auto list = [&](const auto& links) {
    for (const auto& [id, link] : links) {
      found.jobs[id] = caf::actor_cast<caf::strong_actor_ptr>(link.handle);
      if (!link.ended)
        found.running.push_back(id);
    }
  };
  list(jobs_);
  list(scripts_);
  std::ranges::sort(found.running);
  for (const auto& [id, link] : groups_)
    if (!scripts_.contains(id))
      found.groups.push_back(describe(link));
  return found;
}

} // namespace troupe
