#include "actors/agent/agent.hpp"

#include "base/errors.hpp"
#include "base/memory.hpp"

namespace troupe {
namespace {

constexpr size_t most_remembered_exits = 256;

} // namespace

agent::agent(caf::actor_config& config, const agent_setup& setup)
    : basic_actor(config), setup_(setup), offer_(setup.node.offer()) {}

agent::behavior_type agent::make_behavior() {
  using child_id = process_keeper::child_id;
  const auto post = own_poster();
  keeper_.emplace(process_keeper::callbacks{
      .has_output =
          [this, post](child_id child) {
            post([this, child] {
              if (const auto known = children_.find(child); known != children_.end())
                forward_output(known->second);
            });
          },
      .exited =
          [this, post](child_id child, const process_end& end, const std::string& output) {
            post([=, this] { on_child_exit(child, end, output); });
          }});
  return handlers<start_worker, open_data>(
      [this](const auto& message) { on(message); },
      [this](const ping&) {
        silent_intervals_ = 0;
        tell_supervisor(pong{.free_memory = available_memory()});
      },
      [this](const steps_lost& message) {
        if (losses_.find(message.message) == std::string::npos)
          losses_ += (losses_.empty() ? "" : "; ") + message.message;
      },
      [this](const dismissal& message) {
        disconnected();
        setup_.tell.refused(message.why);
      },
      [this](const agent_welcome& message) {
        offer_.name = message.name;
        setup_.may_rename = false;
        setup_.tell.joined(message.name);
      },
      [this](const kill_worker& message) {
        if (const auto known = workers_.find(message.worker); known != workers_.end())
          keeper_->kill(known->second.child);
        else
          tell_supervisor(worker_exit{message.worker, "had ended already"});
      },
      [this](const close_data& message) {
        data_.erase(message.job);
        standbys_.erase(message.job);
      },
      [this](const output_taken& message) {
        const auto known = workers_.find(message.worker);
        if (known == workers_.end())
          return;
        if (message.flush)
          return tell_supervisor(
              worker_output{message.worker, keeper_->take_output(known->second.child), true});
        known->second.output_in_flight = false;
        forward_output(message.worker);
      },
      [this](const node_checkup& message) {
        auto reply = make_response_promise<node_findings>();
        on(message, reply);
        return reply;
      });
}

void agent::on_exit() {
  checkups_.clear();
  standbys_.clear();
  keeper_.reset();
  data_.clear();
  supervisor_ = nullptr;
}

void agent::connected(const contact& link) {
  if (std::exchange(cluster_, link.welcome.cluster) != link.welcome.cluster) {
    // This supervisor knows nothing of the earlier one's jobs, and will use their ids again.
    for (const auto& [id, each] : std::exchange(workers_, {}))
      keeper_->kill(each.child);
    children_.clear();
    exits_.clear();
    standbys_.clear();
    data_.clear();
  }
  supervisor_ = link.supervisor;
  if (setup_.node.offer().address.empty() && workers_.empty())
    offer_.address = link.address_for_peers();
  agent_hello hello{
      .offer = offer_, .may_rename = setup_.may_rename, .exits = {exits_.begin(), exits_.end()}};
  for (const auto& [id, each] : workers_)
    hello.workers.push_back(id);
  tell_supervisor(hello);
  for (auto& [id, each] : workers_) {
    each.output_in_flight = false;
    forward_output(id);
  }
}

void agent::disconnected() {
  supervisor_ = nullptr;
  check_departure();
}

void agent::leave(std::function<void(const std::string&)> done) {
  on_left_ = std::move(done);
  tell_supervisor(leaving{});
  check_departure();
}

void agent::tell_of_departure() {
  constexpr int most_silent_intervals = 5;
  if (++silent_intervals_ >= most_silent_intervals)
    return disconnected();
  if (on_left_)
    setup_.tell.notice("waiting for its workers to hand over or save their state");
}

void agent::check_departure() {
  if (!on_left_ || (!workers_.empty() && supervisor_))
    return;
  if (!workers_.empty() && !data_.empty() && losses_.empty())
    losses_ = "the supervisor does not answer, so its workers are ended unsaved: a job that has no "
              "others goes back to its checkpoint";
  std::exchange(on_left_, {})(losses_);
}

void agent::on(const start_worker& message) {
  const worker_identity identity{.supervisor = to_string(setup_.supervisor),
                                 .cluster = cluster_,
                                 .worker = message.worker,
                                 .node = offer_.name,
                                 .address = offer_.address};
  auto spec = message.launch.words.empty()
                  ? setup_.node.worker_process(identity, message.kind, message.python)
                  : setup_.node.runner_process(identity, message.kind, message.launch);
  const auto child =
      message.python.standby
          ? standbys_.try_emplace(message.job, *keeper_).first->second.start(std::move(spec))
          : keeper_->start(std::move(spec));
  workers_[message.worker] = {child};
  children_[child] = message.worker;
  forward_output(message.worker); // A spare may have printed something.
}

void agent::on(const open_data& message) {
  if (const auto known = data_.find(message.job); known != data_.end()) {
    if (known->second.result)
      tell_supervisor(*known->second.result);
    return;
  }
  try {
    setup_.node.check_program(message.program, message.python_folder);
  } catch (const input_error& error) {
    return tell_supervisor(data_opened{.job = message.job, .error = error.what()});
  }
  const auto keep = [this](const data_opened& result) {
    const auto known = data_.find(result.job);
    if (known == data_.end())
      return;
    known->second.result = result;
    if (!result.error.empty())
      data_.erase(known);
    tell_supervisor(result);
  };
  data_[message.job].data =
      std::make_unique<job_data>(message, [keep, post = own_poster()](const data_opened& result) {
        post([=] { keep(result); });
      });
}

void agent::forward_output(worker_id id) {
  auto& from = workers_.at(id);
  if (from.output_in_flight || !supervisor_)
    return;
  auto text = keeper_->take_output(from.child);
  from.output_in_flight = !text.empty();
  if (from.output_in_flight)
    tell_supervisor(worker_output{id, std::move(text)});
}

void agent::on_child_exit(process_keeper::child_id child, const process_end& end,
                          const std::string& output) {
  for (auto& [job, each] : standbys_)
    each.note_exit(child);
  const auto known = children_.extract(child);
  if (!known)
    return;
  const auto id = known.mapped();
  workers_.erase(id);
  if (!output.empty())
    tell_supervisor(worker_output{id, output});
  exits_.push_back({id, end.cause, end.how != process_end::kind::killed});
  tell_supervisor(exits_.back());
  if (exits_.size() > most_remembered_exits)
    exits_.pop_front();
  check_departure();
}

} // namespace troupe
