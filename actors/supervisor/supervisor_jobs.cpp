// The supervisor's dealings with jobs.
#include "actors/supervisor/supervisor.hpp"

#include "actors/job/job.hpp"
#include "config/errors.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

constexpr size_t most_ended_jobs = 100;

int divide_up(int amount, int divisor) {
  return (amount + divisor - 1) / divisor;
}

/// How many GPUs a job from before a restart must have had, to be placed as it was.
int gpus_implied_by(const membership_record& record) {
  std::map<std::pair<std::string, std::vector<int>>, int> workers;
  int most = 1;
  for (const auto& entry : record.members)
    most = std::max(most, ++workers[{entry.terms.node, entry.terms.gpus}]);
  return record.members.empty() && record.generation == 0 ? 0 : divide_up(record.wanted, most);
}

} // namespace

job_found supervisor::submit(const submission& message) {
  if (!open_)
    return {.refused = {"the supervisor is stopping, and takes no more jobs"}};
  try {
    const auto settings = parse_job(message.settings);
    // With no node yet there is nothing to check against, and the job waits for one.
    const auto needs = pool_.has_open_node() ? pool_.demand_of(settings) : demand{};
    const int size = starting_size(settings, settings.workers ? 0 : pool_.automatic_size(needs));
    const auto folder =
        std::make_shared<run_folder>(message.out, message.new_folder ? run_folder::mode::new_folder
                                                  : message.resume   ? run_folder::mode::resume
                                                                     : run_folder::mode::fresh);
    const job_record record{
        .id = setup_.cluster.next_job++,
        .settings = message.settings,
        .out = folder->path(),
        .full_size = size,
        .membership = {.generation = folder->past().generation, .wanted = size}};
    store_cluster();
    if (setup_.state)
      setup_.state->store(record);
    spawn_job(record, settings, folder, false);
    setup_.notice(fmt::format("job {} started", record.id));
    return find(record.id);
  } catch (const input_error& error) {
    return {.refused = {error.what(), true}};
  } catch (const std::system_error& error) {
    return {.refused = {error.what()}};
  }
}

job_found supervisor::find(job_id job) const {
  if (const auto script = scripts_.find(job); script != scripts_.end())
    return {.job = job, .handle = caf::actor_cast<caf::strong_actor_ptr>(script->second.handle)};
  const auto link = jobs_.find(job);
  if (groups_.contains(job))
    return {.refused = {fmt::format("{} is a worker group, which only its driver commands; "
                                    "`status` with no number shows it",
                                    job),
                        true}};
  if (link == jobs_.end())
    return {.refused = {fmt::format("there is no job {}; `status` lists the jobs", job), true}};
  return {.job = job, .handle = caf::actor_cast<caf::strong_actor_ptr>(link->second.handle)};
}

void supervisor::adopt(const job_record& record) {
  auto settings = parse_job(record.settings);
  if (record.ended) {
    spawn_job(record, settings, nullptr, true);
    return on(job_ended{record.id});
  }
  for (const auto& entry : record.membership.members) {
    pool_.restore(record.id, entry.terms);
    nodes_.try_emplace(entry.terms.node);
    auto& link = workers_[entry.terms.worker];
    link = {.pid = entry.pid, .expected = true, .silent = true};
    // One that has its data mapped already need not wait for its agent.
    if (entry.may_hold || entry.released)
      link.decoded.emplace();
    // Newcomers must train where the others do, whichever nodes come back first.
    settings.device = entry.terms.kind.cuda ? device_kind::cuda : device_kind::cpu;
  }
  spawn_job(record, settings, std::make_shared<run_folder>(record.out, run_folder::mode::adopt),
            true);
  jobs_.at(record.id).most_gpus = gpus_implied_by(record.membership);
  setup_.notice(fmt::format("job {} adopted", record.id));
}

void supervisor::spawn_job(const job_record& record, const job_settings& settings,
                           const std::shared_ptr<run_folder>& folder, bool adopted) {
  const job_setup setup{.record = record,
                        .settings = settings,
                        .folder = folder,
                        .state = setup_.state,
                        .adopted = adopted,
                        .supervisor = caf::actor_cast<supervisor_actor>(this),
                        .supervisor_address = address_,
                        .silence_timeout = setup_.settings.connection_timeout,
                        .heartbeat_interval = setup_.settings.heartbeat_interval};
  jobs_[record.id] = {.handle = system().spawn<job>(setup), .settings = settings};
}

void supervisor::on(const workers_wanted& message) {
  if (const auto link = jobs_.find(message.job); link != jobs_.end()) {
    link->second.wanted = message.total;
    link->second.size = message.size;
    link->second.shortage.clear();
    staff(link->first, link->second);
  }
}

void supervisor::on(const job_ended& message) {
  if (scripts_.contains(message.job))
    end_script(message.job);
  else
    jobs_.at(message.job).ended = true;
  for (auto& [name, node] : nodes_) {
    node.data.erase(message.job);
    if (node.life.connected())
      send(node.handle, close_data{message.job});
  }
  ended_jobs_.push_back(message.job);
  if (ended_jobs_.size() <= most_ended_jobs)
    return;
  const auto oldest = ended_jobs_.front();
  ended_jobs_.pop_front();
  send_exit(scripts_.contains(oldest) ? scripts_.extract(oldest).mapped().handle
                                      : jobs_.extract(oldest).mapped().handle,
            caf::exit_reason::user_shutdown);
  if (setup_.state)
    setup_.state->remove(oldest);
}

/// Nodes that start together join one by one, and the first would get all of a waiting job.
void supervisor::await_more_nodes() {
  constexpr std::chrono::seconds gathering_time{2};
  const auto connected = [this](worker_id id) { return workers_.at(id).life.connected(); };
  for (auto& [id, link] : jobs_) {
    if (link.ended || std::ranges::any_of(pool_.workers_of(id), connected))
      continue;
    ++link.recent_nodes;
    later(gathering_time, [this, job = id] {
      if (const auto waiting = jobs_.find(job); waiting != jobs_.end()) {
        --waiting->second.recent_nodes;
        staff(job, waiting->second);
      }
    });
  }
}

void supervisor::staff_jobs() {
  for (auto& [id, link] : jobs_)
    staff(id, link);
  for (auto& [id, link] : groups_)
    staff(link);
}

void supervisor::staff(job_id id, job_link& link) {
  const auto lack = [&](const workers_lacking& news) {
    if (std::exchange(link.shortage, news.reason) != news.reason || news.for_good)
      send(link.handle, news);
  };
  link.most_gpus = std::max(link.most_gpus, pool_.offered_gpus());
  if (link.ended || link.granted >= link.wanted || link.recent_nodes > 0)
    return;
  try {
    if (!link.needs && pool_.has_open_node())
      link.needs = pool_.demand_of(link.settings);
  } catch (const input_error& error) {
    return lack({error.what()});
  }
  auto needs = link.needs.value_or(demand{});
  needs.avoided_nodes = link.bad_nodes.nodes();
  // Workers share GPUs because the user has asked for so many, and never because GPUs were lost.
  if (needs.cuda && !link.settings.gpus && link.most_gpus > 0)
    needs.workers_per_gpu = divide_up(link.size, link.most_gpus);
  // A node that lacks the data is better known now than when a replacement is needed there.
  if (link.needs && !std::exchange(link.nodes_checked, true))
    for (const auto& node : pool_.nodes_with_room(id, needs))
      request_data(node, id);
  for (; link.granted < link.wanted; ++link.granted) {
    const auto grant = pool_.lend(id, needs);
    if (!grant)
      return lack(lack_of(id, link, needs));
    link.shortage.clear();
    send(link.handle, worker_granted{grant->terms});
    request_data(grant->terms.node, id);
    if (grant->is_new)
      start_process(grant->terms);
    announce(grant->terms.worker);
  }
}

workers_lacking supervisor::lack_of(job_id id, const job_link& link, const demand& needs) const {
  if (!needs.avoided_nodes.empty())
    return {link.bad_nodes.reason(*needs.avoided_nodes.begin())};
  if (auto outage = pool_.gpu_outage(id); needs.gpus > 0 && !outage.empty())
    return {std::move(outage), pool_.all_gpus_ruled_out(id) && pool_.workers_of(id).empty()};
  return {pool_.shortage(needs)};
}

void supervisor::avoid_node(job_id job, const std::string& node, const std::string& why) {
  const auto link = jobs_.find(job);
  if (link == jobs_.end())
    return;
  auto& bad_nodes = link->second.bad_nodes;
  const bool is_news = !bad_nodes.nodes().contains(node);
  bad_nodes.add(node, why, 3 * setup_.settings.connection_timeout);
  if (is_news)
    send(link->second.handle, job_notice{bad_nodes.reason(node)});
}

void supervisor::request_data(const std::string& node, job_id job) {
  auto& link = nodes_.at(node);
  if (!jobs_.contains(job) || !link.data.try_emplace(job).second)
    return;
  const auto& settings = jobs_.at(job).settings;
  send(link.handle, open_data{job, settings.program, settings.data});
}

} // namespace troupe
