// The supervisor's dealings with jobs.
#include "actors/supervisor/supervisor.hpp"

#include "actors/job/job.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"

#include <caf/event_based_actor.hpp>
#include <fmt/format.h>

namespace troupe {
namespace {

constexpr size_t most_ended_jobs = 100;

/// How many GPUs a job from before a restart must have had, to be placed as it was.
int gpus_implied_by(const membership_record& record) {
  std::map<std::pair<std::string, std::vector<int>>, int> workers;
  int most = 1;
  for (const auto& entry : record.members)
    most = std::max(most, ++workers[{entry.terms.node, entry.terms.gpus}]);
  return record.members.empty() && record.generation == 0 ? 0 : (record.wanted + most - 1) / most;
}

/// Null without `job.checkpoints`.
std::shared_ptr<const checkpoint_shelf> shelf_for(const job_settings& settings,
                                                  const std::string& cluster, job_id job) {
  if (settings.checkpoints.empty())
    return nullptr;
  return std::make_shared<checkpoint_shelf>(settings.checkpoints,
                                            fmt::format("job {} of cluster {}\n", job, cluster),
                                            settings.keep_checkpoints);
}

/// Refuses to start over because the store that the run has saved to was left out or mistyped.
void require_last_store(const job_setup& setup) {
  const auto& past = setup.folder->past();
  const auto local = checkpoint_store::newest_step(setup.folder->path()).value_or(no_step);
  const bool went_to_out =
      !std::filesystem::path(past.checkpoint).filename().string().starts_with(checkpoint_prefix);
  if (past.checkpoint_step <= std::max(local, setup.shelved_step) || went_to_out ||
      (setup.shelf && setup.shelf->name_of(past.checkpoint_step) == past.checkpoint))
    return;
  throw input_error(fmt::format(
      "the newest checkpoint of this run is {}, so set job.checkpoints to {}; to go on without it, "
      "move {} away",
      printable(past.checkpoint), printable(past.checkpoint.substr(0, past.checkpoint.rfind('/'))),
      printable((setup.folder->path() / "events.jsonl").string())));
}

/// Gives a new job its folder, and its store. Throws `std::runtime_error`, having taken neither.
void open_places(job_setup& setup, const submission& asked) {
  const auto& shelf = setup.shelf;
  // Someone waits for this, and a server that does not answer now is most likely a wrong address.
  const s3_limits brief{.retry_time = std::chrono::seconds(3), .silence = std::chrono::seconds(10)};
  const auto steps = shelf ? checkpoint_shelf(setup.settings.checkpoints, {}, 0, brief).steps()
                           : std::vector<int64_t>();
  if (!steps.empty() && !asked.resume)
    throw input_error(fmt::format("job.checkpoints already holds a run, as in {}; choose another "
                                  "place, or go on with it by --resume",
                                  printable(shelf->name_of(steps.front()))));
  const auto mode = asked.new_folder ? run_folder::mode::new_folder
                    : asked.resume   ? run_folder::mode::resume
                                     : run_folder::mode::fresh;
  setup.folder = std::make_shared<run_folder>(asked.out, mode, !steps.empty());
  setup.shelved_step = steps.empty() ? no_step : steps.front();
  try {
    require_last_store(setup);
    if (shelf)
      shelf->announce();
    std::vector<std::string> told_later;
    if (const auto newest = steps.empty() ? std::nullopt : shelf->newest({}, told_later))
      copy_recipe(*shelf, *newest, setup.folder->path());
  } catch (const std::runtime_error&) {
    setup.folder->discard();
    throw;
  }
}

} // namespace

void supervisor::submit(const submission& message, caf::typed_response_promise<job_found> reply) {
  try {
    const auto settings = parse_job(message.settings);
    // With no node yet there is nothing to check against, and the job waits for one.
    const auto needs = pool_.has_open_node() ? pool_.demand_of(settings) : demand{};
    const int size = starting_size(settings, settings.workers ? 0 : pool_.automatic_size(needs));
    job_setup setup{.record = {.settings = message.settings,
                               .full_size = size,
                               .python = message.python.exists()
                                             ? std::make_shared<python_program>(message.python)
                                             : nullptr},
                    .settings = settings};
    // Its number is part of what marks the store as its own.
    if (!settings.checkpoints.empty())
      setup.record.id = setup_.cluster.next_job++;
    setup.shelf = shelf_for(settings, setup_.cluster.cluster, setup.record.id);
    // The job's disk may hang, and must not hold up the others.
    system().spawn<caf::detached>([=, this, post = own_poster()] {
      try {
        auto opened = setup;
        open_places(opened, message);
        post([=, this, answer = reply]() mutable { answer.deliver(start_job(opened)); });
      } catch (const std::runtime_error& error) {
        post([answer = reply, why = std::string(error.what())]() mutable {
          answer.deliver(job_found{{why, true}});
        });
      }
    });
  } catch (const input_error& error) {
    reply.deliver(job_found{.refused = {error.what(), true}});
  }
}

job_found supervisor::start_job(job_setup setup) {
  auto& record = setup.record;
  const auto& folder = setup.folder;
  if (!open_) {
    folder->discard();
    return {.refused = {"the supervisor is stopping, and takes no more jobs"}};
  }
  if (record.id == 0)
    record.id = setup_.cluster.next_job++;
  record.out = folder->path();
  record.membership = {.generation = folder->past().generation, .wanted = record.full_size};
  store_cluster();
  try {
    if (setup_.state)
      setup_.state->store(record);
  } catch (const std::system_error& error) {
    return {.refused = {error.what()}};
  }
  spawn_job(setup);
  setup_.notice(fmt::format("job {} started", record.id));
  return find(record.id);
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
    spawn_job({.record = record, .settings = settings, .adopted = true});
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
  job_setup setup{.record = record, .settings = settings, .adopted = true};
  try {
    setup.shelf = shelf_for(settings, setup_.cluster.cluster, record.id);
  } catch (const input_error& error) {
    setup_.notice(
        fmt::format("job {} saves to its --out from now on: {}", record.id, error.what()));
  }
  spawn_job(setup);
  jobs_.at(record.id).most_gpus = gpus_implied_by(record.membership);
  setup_.notice(fmt::format("job {} adopted", record.id));
}

void supervisor::spawn_job(job_setup setup) {
  const auto& record = setup.record;
  setup.state = setup_.state;
  setup.supervisor = caf::actor_cast<supervisor_actor>(this);
  setup.supervisor_address = address_;
  setup.silence_timeout = setup_.settings.connection_timeout;
  setup.heartbeat_interval = setup_.settings.heartbeat_interval;
  setup.links = links_of(setup_.settings);
  auto python = record.python ? *record.python : python_program();
  python.sources.clear();
  jobs_[record.id] = {.handle = system().spawn<job>(setup),
                      .settings = setup.settings,
                      .python = std::move(python),
                      .has_run = setup.adopted && record.membership.generation > 0};
}

void supervisor::on(const workers_wanted& message) {
  if (const auto link = jobs_.find(message.job); link != jobs_.end()) {
    link->second.wanted = message.total;
    link->second.size = message.size;
    link->second.settings.data.trained_columns = message.trained_columns;
    link->second.shortage.clear();
    link->second.losses_unanswered = 0;
    staff_jobs();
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
  note_new_room();
  staff_jobs();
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

void supervisor::on(const steps_lost& message) {
  setup_.notice(message.message);
  for (const auto& [name, node] : nodes_)
    if (node.leaving && node.life.connected())
      send(node.handle, message);
}

} // namespace troupe
