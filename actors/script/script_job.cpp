// The course of a launched script's attempts.
#include "actors/script/script_job.hpp"

#include "config/text.hpp"

#include <fmt/format.h>

#include <csignal>

namespace troupe {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds quiet_wait{2'000};

/// A runner that takes longer to clear up is held by a reader that has stalled.
constexpr milliseconds clearing_time{3'000};

} // namespace

script_job::script_job(caf::actor_config& config, const script_setup& setup)
    : basic_actor(config), setup_(setup),
      logs_([this](const reader_actor& to, logs_found found) { send(to, std::move(found)); }) {
  set_down_handler([this](const caf::down_msg& down) { on_down(down.source); });
}

script_job::behavior_type script_job::make_behavior() {
  if (setup_.owner) {
    monitor(setup_.owner);
    logs_.admit(setup_.owner, {.follow = true});
  }
  beat();
  advance();
  return {
      [](local_task& task) { task.run(); },
      [this](const group_changed& message) { on(message); },
      [this](const workers_lacking& message) {
        lacking_ = message.reason;
        advance();
      },
      [this](const worker_news& message) { on(message); },
      // A runner's own last words come with the news of its exit.
      [this](const worker_output& message) {
        send(setup_.supervisor, output_taken{message.worker});
      },
      [this](const runner_hello& message) { on(message); },
      [this](const pong&) {
        if (const auto id = sender_id())
          runners_.at(id).life.heard();
      },
      [this](const leaving& message) { on(message); },
      [this](const script_ready& message) {
        if (auto* own = share_of_sender())
          own->ready = message;
        advance();
      },
      [this](const script_began& message) {
        if (auto* own = share_of_sender())
          own->pids = message.pids;
      },
      [this](const script_failed& message) { on(message); },
      [this](const script_ended& message) {
        if (auto* own = share_of_sender())
          own->ended = message;
        advance();
      },
      [this](const script_signal& message) { on(message); },
      [this](const script_remark& message) { announce(message.text); },
      [this](script_output& message) { on(std::move(message)); },
      [this](const read_logs& message) {
        monitor(sender_as<reader_actor>());
        logs_.admit(sender_as<reader_actor>(), message);
      },
      [this](const logs_taken&) {
        logs_.taken(sender_as<caf::actor_addr>());
        acknowledge_output();
      },
      [this](const follow_job& message) { on(message); },
      [this](const job_command& message) {
        auto reply = make_response_promise<job_answer>();
        on(message, reply);
        return reply;
      },
  };
}

void script_job::on_exit() {
  logs_.close();
  setup_.supervisor = nullptr;
  setup_.owner = nullptr;
  runners_.clear();
  followers_.clear();
  awaiting_end_.clear();
}

script_job::share* script_job::share_of_sender() {
  const auto found = shares_.find(sender_id());
  return found == shares_.end() ? nullptr : &found->second;
}

/// Takes every step that has become possible.
void script_job::advance() {
  const auto has_ended = [](const auto& each) { return each.second.ended.has_value(); };
  const auto is_ready = [](const auto& each) { return each.second.ready.has_value(); };
  if (!shares_.empty() && std::ranges::all_of(shares_, has_ended))
    conclude();
  if (!outcome_)
    staff();
  if (phase_ == phase::gathering) {
    gather();
  } else if (phase_ == phase::preparing && std::ranges::all_of(shares_, is_ready)) {
    begin();
  } else if (phase_ == phase::closing && runners_.empty()) {
    finish();
  }
  // Once a node has finished, the script is as good as done.
  if (phase_ == phase::running && std::ranges::none_of(shares_, has_ended) && may_start() &&
      lay_out(offers(), setup_.terms, scaled_to_) != layout_) {
    announce("restarting to resize");
    stop(SIGTERM);
  }
}

void script_job::gather() {
  if (may_start())
    return prepare(lay_out(offers(), setup_.terms, scaled_to_));
  if (std::exchange(waits_for_nodes_, true))
    return;
  const auto still_short = [this, attempt = attempts_] {
    return attempts_ == attempt && phase_ == phase::gathering &&
           std::ssize(offers()) < setup_.terms.min_nodes;
  };
  later(quiet_wait, [this, still_short] {
    if (still_short())
      announce("waiting for nodes: " + shortage());
  });
  if (const milliseconds patience(setup_.terms.join_ms); patience.count() > 0) {
    later(patience, [this, still_short, patience] {
      if (still_short())
        end_with({.reason = fmt::format("gave up on the nodes after {}: {}", spell(patience),
                                        shortage())});
      advance();
    });
  }
}

void script_job::prepare(const script_layout& layout) {
  phase_ = phase::preparing;
  waits_for_nodes_ = false;
  layout_ = layout;
  for (auto& [id, order] : seat_runners(offers(), layout)) {
    order.attempt = attempts_;
    order.restarts = restarts_;
    order.silence_ms = setup_.settings.connection_timeout.count();
    shares_[id] = {runners_.at(id).offer, order.seats};
    shares_[id].offer.address =
        order.nodes.at(static_cast<size_t>(order.seats.front().node_rank)).address;
    send(runners_.at(id).handle, std::move(order));
  }
  ++attempts_;
  for (const auto& [id, offer] : offers())
    if (setup_.submitted && !layout.contains(id))
      dismiss(id, {job_state::completed});
}

void script_job::begin() {
  script_begin order;
  const int workers = shares_.begin()->second.seats.front().world_size;
  std::set<int> nodes;
  for (const auto& [id, own] : shares_) {
    nodes.insert(own.seats.front().node_rank);
    if (own.seats.front().rank == 0)
      order.master_port = own.ready->master_port;
    for (size_t at = 0; at < own.ready->worker_ports.size(); ++at) {
      order.worker_endpoints.resize(static_cast<size_t>(workers));
      order.worker_endpoints.at(static_cast<size_t>(own.seats.at(at).rank)) =
          to_string(endpoint{own.offer.address, own.ready->worker_ports[at]});
    }
  }
  // Like torchrun, a launch on one machine starts without a word.
  announce(fmt::format("{} worker{} on {} node{}", workers, workers == 1 ? "" : "s", nodes.size(),
                       nodes.size() == 1 ? "" : "s"),
           setup_.submitted || setup_.terms.max_nodes > 1 || scaled_to_);
  publish(R"({"event":"resumed"})");
  for (const auto& [id, own] : shares_)
    send(runners_.at(id).handle, order);
  phase_ = phase::running;
  has_run_ = true;
}

void script_job::on(const script_failed& message) {
  const auto id = sender_id();
  if (id == 0)
    return;
  auto& link = runners_.at(id);
  link.leaving = link.leaving || message.is_abandoned;
  if (const auto own = shares_.find(id); own != shares_.end() && !own->second.ended)
    fail({id,
          message.is_abandoned ? fmt::format("node {} was lost", printable(link.offer.node))
                               : message.headline,
          message.is_abandoned});
}

/// What goes wrong once the workers have been told to stop is no failure.
void script_job::fail(const fault& first) {
  if (phase_ != phase::preparing && phase_ != phase::running) {
    if (first.is_of_node && !outcome_)
      announce(first.headline);
    return;
  }
  fault_ = first;
  stop(SIGTERM);
  later(quiet_wait, [this, attempt = attempts_] {
    if (attempts_ == attempt && fault_)
      announce(fmt::format("{}; the other workers have up to {} to end", fault_->headline,
                           spell(milliseconds(setup_.terms.grace_ms))));
  });
}

void script_job::stop(int signal) {
  phase_ = phase::stopping;
  for (const auto& [id, own] : shares_)
    if (!own.ended)
      send(runners_.at(id).handle, script_stop{signal});
}

void script_job::conclude() {
  const bool succeeded = phase_ == phase::running;
  const auto failure = fault_ && !outcome_ ? describe_failure() : "";
  shares_.clear();
  fault_.reset();
  phase_ = phase::gathering;
  if (outcome_ || succeeded)
    return end_with({job_state::completed});
  for (auto& [id, link] : runners_)
    if (link.leaving)
      dismiss(id, {job_state::cancelled, "this node has left the job"});
  if (failure.empty())
    return;
  if (restarts_ == setup_.terms.max_restarts)
    return end_with({.reason = failure});
  announce(failure);
  announce(fmt::format("restart {} of {}", ++restarts_, setup_.terms.max_restarts));
}

std::string script_job::describe_failure() const {
  const auto& first = *shares_.at(fault_->runner).ended;
  auto report = fault_->is_of_node || first.failure.empty() ? fault_->headline : first.failure;
  // A rank that cleans up after an exception can outlast the peers that it has brought down.
  constexpr size_t longest_report = 8192;
  for (const auto& [id, own] : shares_)
    for (const auto& [rank, error] : own.ended->recorded)
      if (rank != first.failed_rank && report.size() < longest_report)
        report += fmt::format("\n  rank {} has recorded: {}", rank, error);
  return report;
}

/// The first outcome stands. An attempt that is still there must have been told to stop.
void script_job::end_with(script_over outcome) {
  if (!outcome_)
    outcome_ = std::move(outcome);
  if (phase_ >= phase::closing)
    return;
  if (!shares_.empty()) {
    return later(milliseconds(setup_.terms.grace_ms) + clearing_time, [this] {
      for (auto& [id, own] : shares_)
        own.ended.emplace();
      advance();
    });
  }
  phase_ = phase::closing;
  for (const auto& [id, link] : runners_)
    dismiss(id, *outcome_);
  later(clearing_time, [this] {
    runners_.clear();
    advance();
  });
}

void script_job::finish() {
  phase_ = phase::ended;
  // The supervisor hears first, so that whoever hears next finds the reservations freed.
  send(setup_.supervisor, job_ended{setup_.id});
  logs_.close();
  const job_answer last{.status = status()};
  if (setup_.owner)
    send(caf::actor_cast<follower_actor>(std::exchange(setup_.owner, nullptr)), last);
  for (const auto& [address, follower] : std::exchange(followers_, {}))
    send(follower, last);
  for (auto& reply : std::exchange(awaiting_end_, {}))
    reply.deliver(last);
}

} // namespace troupe
