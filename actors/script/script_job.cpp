#include "actors/script/script_job.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <csignal>
#include <sstream>

namespace troupe {

script_job::script_job(caf::actor_config& config, const script_setup& setup)
    : basic_actor(config), setup_(setup), run_(setup.rules, effects()),
      logs_([this](const reader_actor& to, logs_found found) { send(to, std::move(found)); }) {
  set_down_handler([this](const caf::down_msg& down) { on_down(down.source); });
}

script_effects script_job::effects() {
  return {
      .runner =
          [this](runner_id id, const script_effects::order& order) {
            if (const auto link = runners_.find(id); link != runners_.end())
              std::visit([&](const auto& each) { send(link->second.handle, each); }, order);
          },
      .supervisor = [this](const group_change& change) { send(setup_.supervisor, change); },
      .announce =
          [this](const std::string& text, bool to_launchers) {
            logs_.add({{.rank = output_chunk::from_troupe,
                        .text = "troupe: " + text + "\n",
                        .is_error = true,
                        .shown = to_launchers}});
            std::istringstream lines(text);
            for (std::string line; std::getline(lines, line);)
              record("notice", {{"message", line}}, true);
          },
      .began = [this] { record("resumed", {{"generation", run_.status().generation}}, true); },
      .running =
          [this] {
            const auto now = run_.status();
            record("ranked",
                   {{"generation", now.generation},
                    {"restarts", now.restarts},
                    {"workers", ranked_workers(now)}},
                   false);
          },
      .concluded =
          [this](const script_over& end) {
            record("finished", {{"state", name_of(end.state)}, {"reason", end.reason}}, false);
          },
      .finished = [this] { finish(); },
      .later = [this](auto delay, auto task) { later(delay, std::move(task)); },
  };
}

script_job::behavior_type script_job::make_behavior() {
  if (setup_.owner) {
    monitor(setup_.owner);
    logs_.admit(setup_.owner, {.follow = true});
  }
  beat();
  run_.advance();
  return handlers<script_ready, script_began, script_vitals, script_failed, script_ended>(
      [this](const auto& message) {
        if (const auto id = sender_id())
          run_.on(id, message);
      },
      [this](const script_remark& message) { run_.on(0, message); },
      [this](const script_signal& message) {
        run_.on(sender_id(), message);
        acknowledge_output();
      },
      [this](const group_changed& message) { run_.granted(message.request, message.granted); },
      [this](const workers_lacking& message) { run_.lacking(message.reason); },
      [this](const worker_news& message) {
        if (const auto id = run_.runner_of(message.worker);
            id != 0 && message.what == worker_news::kind::must_leave)
          run_.leave(id);
        else
          run_.gone(message.worker, message.loss, message.detail);
      },
      // A runner's own last words come with the news of its exit.
      [this](const worker_output& message) {
        send(setup_.supervisor, output_taken{message.worker});
      },
      [this](const runner_hello& message) { on(message); },
      [this](const pong&) {
        if (const auto id = sender_id())
          runners_.at(id).life.heard();
      },
      [this](const leaving&) { run_.leave(sender_id()); },
      [this](script_output& message) { on(std::move(message)); },
      [this](const read_logs& message) {
        monitor(sender_as<reader_actor>());
        logs_.admit(sender_as<reader_actor>(), message);
      },
      [this](const logs_taken&) {
        logs_.taken(sender_as<caf::actor_addr>());
        acknowledge_output();
      },
      [this](const follow_job& message) {
        monitor(sender_as<follower_actor>());
        feed_.follow(sender_as<follower_actor>(), message,
                     run_.has_finished() ? std::optional(run_.status()) : std::nullopt);
      },
      [this](const job_command& message) {
        auto reply = make_response_promise<job_answer>();
        on(message, reply);
        return reply;
      });
}

void script_job::on_exit() {
  logs_.close();
  setup_.supervisor = nullptr;
  setup_.owner = nullptr;
  runners_.clear();
  feed_.forget_all();
  awaiting_end_.clear();
}

runner_id script_job::sender_id() {
  const auto found = numbers_.find(sender_as<caf::actor_addr>());
  return found != numbers_.end() && run_.has_runner(found->second) ? found->second : 0;
}

void script_job::on(const runner_hello& message) {
  const auto runner = sender_as<runner_actor>();
  const auto id = numbers_[runner.address()] = ++last_runner_;
  runners_[id].handle = runner;
  runners_[id].life.heard();
  monitor(runner);
  run_.on(id, message);
}

void script_job::on_down(const caf::actor_addr& peer) {
  feed_.forget(peer);
  logs_.forget(peer);
  if (setup_.owner && setup_.owner.address() == peer) {
    run_.cancel(SIGKILL, {job_state::cancelled, "cancelled, as its launcher has gone"});
    acknowledge_output();
  } else if (const auto found = numbers_.extract(peer)) {
    // An agent will say how its runner has ended.
    if (run_.has_runner(found.mapped()) && !setup_.rules.submitted)
      run_.lose(found.mapped(), "was lost");
  }
}

void script_job::beat() {
  std::erase_if(runners_, [this](const auto& each) { return !run_.has_runner(each.first); });
  if (run_.has_finished())
    return;
  for (auto& [id, link] : runners_) {
    if (link.life.beat(setup_.beat_limit))
      send(link.handle, ping{});
    else if (run_.has_runner(id))
      run_.give_up(id);
  }
  later(setup_.beat_interval, [this] { beat(); });
}

void script_job::on(const job_command& message, promise reply) {
  using kind = job_command::kind;
  const auto refuse = [&](const std::string& why, bool bad_input) {
    reply.deliver(
        job_answer{.refused = {fmt::format("job {} {}", setup_.rules.id, why), bad_input}});
  };
  const bool cancels = message.what == kind::cancel || message.what == kind::checkpoint_and_cancel;
  if (message.what == kind::status || (cancels && run_.has_finished())) {
    reply.deliver(job_answer{.status = run_.status()});
    return;
  }
  if (cancels) {
    awaiting_end_.push_back(std::move(reply));
    if (!run_.outcome())
      run_.cancel(SIGTERM,
                  {job_state::cancelled, message.what == kind::cancel
                                             ? "cancelled on request"
                                             : "cancelled, as its supervisor is stopping"});
    acknowledge_output();
  } else if (run_.outcome()) {
    refuse(fmt::format("has ended ({})", name_of(run_.outcome()->state)), false);
  } else if (message.what == kind::checkpoint) {
    refuse("is a launched script, which saves its own checkpoints", true);
  } else if (message.what == kind::drain) {
    refuse("is a launched script, whose ranks all restart together; use `scale`", true);
  } else if (const auto why = message.what == kind::scale ? run_.scale(message.number)
                                                          : run_.replace(message.number);
             !why.empty()) {
    refuse(why, true);
  } else {
    reply.deliver(job_answer{.status = run_.status()});
  }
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
  if (setup_.owner && logs_.waits_for(setup_.owner.address()) && !run_.outcome())
    return;
  for (auto& [id, link] : runners_)
    if (std::exchange(link.awaits_reader, false))
      send(link.handle, output_taken{});
}

/// Each runner writes the events beside its logs.
void script_job::record(const char* name, const nlohmann::ordered_json& fields,
                        bool for_followers) {
  const job_event event{.json = event_line(setup_.rules.id, name, fields)};
  if (for_followers)
    feed_.publish(event.json);
  for (const auto& [id, link] : runners_)
    send(link.handle, event);
}

void script_job::finish() {
  // The supervisor hears first, so that whoever hears next finds the reservations freed.
  send(setup_.supervisor, job_ended{setup_.rules.id});
  logs_.close();
  const job_answer last{.status = run_.status()};
  if (setup_.owner)
    send(caf::actor_cast<follower_actor>(std::exchange(setup_.owner, nullptr)), last);
  feed_.tell_all(last);
  feed_.forget_all();
  for (auto& reply : std::exchange(awaiting_end_, {}))
    reply.deliver(last);
}

} // namespace troupe
