// What a launched script's job does for those who command and follow it.
#include "actors/script/script_job.hpp"

#include "config/text.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <csignal>
#include <cstring>
#include <sstream>

namespace troupe {

void script_job::on(const job_command& message, promise reply) {
  using kind = job_command::kind;
  const auto refuse = [&](const std::string& why, bool bad_input) {
    reply.deliver(job_answer{.refused = {fmt::format("job {} {}", setup_.id, why), bad_input}});
  };
  const bool cancels = message.what == kind::cancel || message.what == kind::checkpoint_and_cancel;
  if (message.what == kind::status || (cancels && phase_ == phase::ended)) {
    reply.deliver(job_answer{.status = status()});
  } else if (cancels) {
    awaiting_end_.push_back(std::move(reply));
    if (!outcome_)
      cancel(SIGTERM, {job_state::cancelled, message.what == kind::cancel
                                                 ? "cancelled on request"
                                                 : "cancelled, as its supervisor is stopping"});
  } else if (outcome_) {
    refuse(fmt::format("has ended ({})", name_of(outcome_->state)), false);
  } else if (message.what == kind::checkpoint) {
    refuse("is a launched script, which saves its own checkpoints", true);
  } else if (message.what != kind::scale) {
    refuse("is a launched script, whose ranks all restart together; use `scale`", true);
  } else if (const auto why = objection_to_scale(message.number); !why.empty()) {
    refuse(why, true);
  } else {
    scaled_to_ = message.number;
    advance();
    reply.deliver(job_answer{.status = status()});
  }
}

std::string script_job::objection_to_scale(int workers) const {
  if (workers < setup_.terms.min_nodes)
    return fmt::format("needs a worker on each of its {} nodes; launch it with --nnodes MIN:MAX",
                       setup_.terms.min_nodes);
  int64_t capacity = runners_.empty() ? max_workers : 0;
  for (const auto& [id, link] : runners_)
    capacity = std::max<int64_t>(capacity, link.offer.capacity);
  capacity *= setup_.terms.max_nodes;
  return workers > capacity ? fmt::format("has GPUs for {} workers at most", capacity) : "";
}

void script_job::on(const script_signal& message) {
  if (!message.ends) {
    for (const auto& [id, link] : runners_)
      send(link.handle, message);
    return;
  }
  const auto host = sender_id();
  const auto where = host != 0 ? " on node " + printable(runners_.at(host).offer.node) : "";
  cancel(message.number,
         message.is_abandoned
             ? script_over{.reason = "the launcher" + where + ", which hosts the job, was killed"}
             : script_over{job_state::cancelled,
                           fmt::format("cancelled by signal {} ({}){}", message.number,
                                       ::strsignal(message.number), where)});
}

void script_job::cancel(int signal, script_over outcome) {
  if (!shares_.empty())
    stop(signal);
  end_with(std::move(outcome));
  acknowledge_output();
  advance();
}

void script_job::on(const follow_job& message) {
  const auto follower = sender_as<follower_actor>();
  for (const auto& event : events_)
    if (message.after >= 0 && event.number > message.after)
      send(follower, event);
  if (phase_ == phase::ended)
    return send(follower, job_answer{.status = status()});
  monitor(follower);
  followers_.emplace(follower.address(), follower);
}

void script_job::on(script_output&& message) {
  const auto id = sender_id();
  if (id == 0)
    return;
  logs_.add(std::move(message.chunks));
  runners_.at(id).awaits_reader = true;
  // With no one to print it, a flood is to cost the supervisor little.
  constexpr std::chrono::milliseconds pause{50};
  if (setup_.owner)
    acknowledge_output();
  else
    later(pause, [this] { acknowledge_output(); });
}

/// A submitter that prints slowly holds the workers up, as a terminal would.
void script_job::acknowledge_output() {
  if (setup_.owner && logs_.waits_for(setup_.owner.address()) && !outcome_)
    return;
  for (auto& [id, link] : runners_)
    if (std::exchange(link.awaits_reader, false))
      send(link.handle, output_taken{});
}

void script_job::announce(const std::string& text, bool to_launchers) {
  logs_.add({{.rank = output_chunk::from_troupe,
              .text = "troupe: " + text + "\n",
              .is_error = true,
              .shown = to_launchers}});
  for (const auto& [id, link] : runners_)
    if (to_launchers && !setup_.submitted)
      send(link.handle, script_remark{text});
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);)
    publish(nlohmann::json{{"event", "notice"}, {"message", line}}.dump(
        -1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void script_job::publish(std::string json) {
  constexpr size_t most_events = 256;
  events_.push_back({events_.empty() ? 1 : events_.back().number + 1, std::move(json)});
  if (events_.size() > most_events)
    events_.pop_front();
  for (const auto& [address, follower] : followers_)
    send(follower, events_.back());
}

std::string script_job::shortage() const {
  return fmt::format("{} of {} have joined{}", offers().size(), setup_.terms.min_nodes,
                     lacking_.empty() ? "" : "; " + lacking_);
}

job_status script_job::status() const {
  job_status result{.id = setup_.id,
                    .model = setup_.terms.name,
                    .out = setup_.terms.log_folder,
                    .generation = attempts_,
                    .backend = setup_.terms.backend,
                    .is_script = true,
                    .restarts = restarts_};
  for (const auto& [id, own] : shares_) {
    for (size_t at = 0; at < own.seats.size(); ++at) {
      const auto& place = own.seats[at];
      const auto* state = own.ended                   ? "ended"
                          : phase_ == phase::stopping ? "stopping"
                          : own.pids.empty()          ? "starting"
                                                      : "running";
      auto& member = result.members.emplace_back(member_status{
          place.rank + 1, at < own.pids.size() ? own.pids[at] : 0, own.offer.node, state,
          place.rank, place.node_rank, place.local_rank, place.local_world_size});
      for (const int position : place.own_gpus)
        member.gpus.push_back(place.node_gpus.at(static_cast<size_t>(position)));
    }
  }
  std::ranges::sort(result.members, {}, &member_status::rank);
  result.world_size = static_cast<int>(result.members.size());
  const auto present = offers();
  for (const auto& [id, workers] : lay_out(present, setup_.terms, {}))
    result.wanted_workers += workers;
  result.wanted_workers = scaled_to_.value_or(result.wanted_workers);

  if (phase_ == phase::ended) {
    result.state = outcome_->state;
    result.reason = outcome_->reason;
    result.bad_input = outcome_->bad_input;
  } else if (outcome_) {
    result.state = job_state::stopping;
  } else if (phase_ == phase::running) {
    result.state = job_state::training;
    if (result.world_size < result.wanted_workers && may_start() &&
        lay_out(present, setup_.terms, scaled_to_) == layout_)
      result.reason = "its nodes have no room for more workers";
  } else if (std::ssize(present) < setup_.terms.min_nodes) {
    result.state = has_run_ ? job_state::paused : job_state::starting;
    result.reason = "waiting for nodes: " + shortage();
  } else {
    result.state = has_run_ ? job_state::regrouping : job_state::starting;
    if (phase_ == phase::stopping)
      result.reason = (fault_ ? fault_->headline + "; " : "") + "waiting for the workers to end";
  }
  return result;
}

} // namespace troupe
