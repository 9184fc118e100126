// The supervisor's dealings with workers.
#include "actors/supervisor/supervisor.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

/// Ids are stored in blocks, so that starting a worker seldom waits for the disk.
constexpr worker_id id_block = 1000;

} // namespace

void supervisor::start_process(const lease& terms, const script_launch& launch,
                               const python_program& python) {
  if (terms.worker >= setup_.cluster.next_worker) {
    setup_.cluster.next_worker = terms.worker + id_block;
    store_cluster();
  }
  // An idle worker's context takes memory there, and in exclusive mode the whole GPU.
  const auto job = pool_.find(terms.worker)->job;
  if (job != 0)
    for (const auto idle : pool_.idle_on(terms.node, terms.gpus))
      kill(idle);
  workers_[terms.worker] = {.placed_in_beat = beats_};
  send(nodes_.at(terms.node).handle, start_worker{terms.worker, terms.kind, launch, python, job});
}

void supervisor::on(const worker_hello& message) {
  const auto worker = sender_as<worker_actor>();
  const auto* known = pool_.find(message.worker);
  if (known == nullptr || workers_.at(message.worker).dead)
    return send(worker, dismissal{"this worker has been evicted"});
  const auto& terms = known->terms;
  const auto visible = [&](int gpu) { return std::ranges::count(message.gpus, gpu) > 0; };
  if (message.node != terms.node || message.address != terms.address ||
      !std::ranges::all_of(terms.gpus, visible))
    return send(worker, dismissal{fmt::format("worker {} was placed on node {} at {}, not here",
                                              message.worker, terms.node, terms.address)});
  auto& link = workers_.at(message.worker);
  link.handle = worker;
  link.pid = message.pid;
  link.port = message.port;
  link.expected = true;
  link.life.heard();
  worker_ids_[worker.address()] = message.worker;
  monitor(worker);
  announce(message.worker);
  review_worker(message.worker);
}

/// Tells a worker's job that it can be given orders, once its process and its data are there.
void supervisor::announce(worker_id worker) {
  const auto& lent = *pool_.find(worker);
  auto& link = workers_.at(worker);
  if (const auto group = groups_.find(lent.job); group != groups_.end())
    return send(group->second.handle,
                worker_online{.worker = worker, .pid = link.pid, .port = link.port});
  const auto& data = nodes_.at(lent.terms.node).data;
  if (const auto opened = data.find(lent.job);
      !link.decoded && opened != data.end() && opened->second) {
    if (opened->second->error.empty())
      link.decoded = opened->second->decoded;
    else
      tell_job(
          {worker, worker_news::kind::unfit,
           (nodes_.size() > 1 ? "node " + lent.terms.node + ": " : "") + opened->second->error});
  }
  if (!link.life.connected() || !link.decoded || !jobs_.contains(lent.job))
    return;
  link.silent = false;
  send(jobs_.at(lent.job).handle,
       worker_online{worker, link.pid, caf::actor_cast<caf::strong_actor_ptr>(link.handle),
                     *link.decoded});
}

void supervisor::review_worker(worker_id worker) {
  const auto* lent = pool_.find(worker);
  if (lent == nullptr)
    return;
  auto& link = workers_.at(worker);
  // A closed connection alone is not yet silence: an agent that answers will say how it died.
  const bool unaccounted = !link.life.connected() && (!nodes_.at(lent->terms.node).life.answers() ||
                                                      (link.silent && link.expected));
  const bool silent = unaccounted || (link.expected && link.life.overdue());
  if (silent && lent->job == 0)
    kill(worker);
  else if (std::exchange(link.silent, silent) != silent)
    tell_job({worker, silent ? worker_news::kind::silent : worker_news::kind::heard});
}

void supervisor::on(const worker_output& message) {
  const auto node = node_of_sender();
  if (!node)
    return;
  const auto* lent = pool_.find(message.worker);
  const auto& dying = nodes_.at(*node).dying;
  const auto owner = lent != nullptr ? lent->job : 0;
  const auto last_owner = dying.contains(message.worker) ? dying.at(message.worker) : owner;
  // A driver acknowledges for itself, so that output does not pile up before one that is stopped.
  if (const auto group = groups_.find(last_owner); group != groups_.end())
    return send(group->second.handle, message);
  if (const auto link = jobs_.find(last_owner); link != jobs_.end())
    send(link->second.handle, message);
  send(nodes_.at(*node).handle, output_taken{message.worker});
}

void supervisor::on(const worker_exit& message) {
  const auto node = node_of_sender();
  if (!node)
    return;
  const auto news = news_of(message);
  if (auto killed = nodes_.at(*node).dying.extract(message.worker)) {
    if (const auto link = jobs_.find(killed.mapped()); link != jobs_.end())
      send(link->second.handle, news);
    else if (const auto group = groups_.find(killed.mapped()); group != groups_.end())
      send(group->second.handle, news);
  } else if (workers_.contains(message.worker)) {
    tell_job(news);
    drop(message.worker);
    staff_jobs();
  }
}

void supervisor::on(const worker_returned& message) {
  const auto* lent = pool_.find(message.worker);
  if (lent == nullptr)
    return;
  const bool retiring = lent->retiring || runs_python(lent->job);
  keep_place_for(lent->job);
  pool_.give_back(message.worker);
  auto& link = workers_.at(message.worker);
  link.decoded.reset();
  link.placed_in_beat = beats_;
  link.promised_memory = 0;
  if (retiring || link.silent)
    kill(message.worker);
  staff_jobs();
}

void supervisor::on(const worker_evicted& message) {
  const auto* lent = pool_.find(message.worker);
  if (lent == nullptr)
    return;
  const auto terms = lent->terms;
  const bool replace = message.replace && !runs_python(lent->job);
  if (!message.node_fault.empty())
    avoid_node(lent->job, terms.node, message.node_fault);
  if (!message.gpu_fault.empty())
    rule_out_gpu(terms.node, terms.gpus.at(0), lent->job, message.gpu_fault);
  kill(message.worker);
  if (const auto spare = replace ? pool_.add_idle(terms) : std::nullopt)
    start_process(*spare);
  staff_jobs();
}

void supervisor::on(const gpu_spoilt& message) {
  const auto* lent = pool_.find(message.worker);
  if (lent == nullptr || workers_.at(message.worker).dead)
    return;
  const auto job = lent->job;
  const auto& [blame, why] = message.fault;
  if (const auto link = jobs_.find(job); link != jobs_.end())
    send(link->second.handle, message);
  else
    tell_group({message.worker, worker_news::kind::gone,
                fmt::format("lost GPU {}: {}", message.gpu, why)});
  // What may be one job's own bug takes no GPU from the others.
  if (blame == gpu_fault::source::hardware)
    rule_out_gpu(lent->terms.node, message.gpu, 0, why);
  else if (blame == gpu_fault::source::unclear && job != 0)
    rule_out_gpu(lent->terms.node, message.gpu, job, why);
  kill(message.worker);
  staff_jobs();
}

void supervisor::rule_out_gpu(const std::string& node, int gpu, job_id job,
                              const std::string& why) {
  pool_.rule_out_gpu(node, gpu, job, why);
  setup_.notice(fmt::format("GPU {} of node {} gets no more workers{}: {}", gpu, node,
                            job == 0 ? "" : fmt::format(" of job {}", job), why));
}

void supervisor::retire(worker_id worker) {
  if (pool_.find(worker)->job == 0)
    return kill(worker);
  pool_.retire(worker);
  tell_job({worker, worker_news::kind::must_leave});
}

void supervisor::kill(worker_id worker) {
  const auto& lent = *pool_.find(worker);
  auto& node = nodes_.at(lent.terms.node);
  if (node.life.connected()) {
    node.dying[worker] = lent.job;
    send(node.handle, kill_worker{worker});
  }
  if (const auto& link = workers_.at(worker); link.life.connected() && !node.life.answers())
    send(link.handle, dismissal{"this worker has been evicted"});
  drop(worker);
}

void supervisor::drop(worker_id worker) {
  if (!groups_.contains(pool_.find(worker)->job))
    return forget(worker);
  auto& link = workers_.at(worker);
  link = {.pid = link.pid, .dead = true};
}

void supervisor::forget(worker_id worker) {
  const auto node = pool_.find(worker)->terms.node;
  keep_place_for(pool_.find(worker)->job);
  pool_.remove(worker);
  workers_.erase(worker);
  forget_if_deserted(node);
}

void supervisor::tell_job(const worker_news& news) {
  if (const auto link = jobs_.find(pool_.find(news.worker)->job); link != jobs_.end())
    send(link->second.handle, news);
  else
    tell_group(news);
}

} // namespace troupe
