// The course of a launched script's attempts.
#include "actors/state/script_run.hpp"

#include "base/text.hpp"
#include "net/endpoint.hpp"

#include <fmt/format.h>

#include <csignal>
#include <set>

namespace troupe {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds quiet_wait{2'000};

/// A runner that takes longer to clear up is held by a reader that has stalled.
constexpr milliseconds clearing_time{3'000};

} // namespace

void script_run::advance() {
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
    phase_ = phase::ended;
    tell_.finished();
  }
  // Once a node has finished, the script is as good as done.
  if (phase_ == phase::running && std::ranges::none_of(shares_, has_ended) && may_start() &&
      lay_out(offers(), setup_.terms, scaled_to_) != layout_) {
    announce("restarting to resize");
    stop(SIGTERM);
  }
}

void script_run::gather() {
  if (may_start())
    return prepare(lay_out(offers(), setup_.terms, scaled_to_));
  if (std::exchange(waits_for_nodes_, true))
    return;
  const auto still_short = [this, attempt = attempts_] {
    return attempts_ == attempt && phase_ == phase::gathering &&
           std::ssize(offers()) < setup_.terms.min_nodes;
  };
  tell_.later(quiet_wait, [this, still_short] {
    if (still_short())
      announce("waiting for nodes: " + shortage());
  });
  if (const milliseconds patience(setup_.terms.join_ms); patience.count() > 0) {
    tell_.later(patience, [this, still_short, patience] {
      if (still_short())
        end_with({.reason = fmt::format("gave up on the nodes after {}: {}",
                                        format_duration(patience), shortage())});
      advance();
    });
  }
}

void script_run::prepare(const script_layout& layout) {
  phase_ = phase::preparing;
  waits_for_nodes_ = false;
  layout_ = layout;
  attempt_scaled_to_ = scaled_to_;
  for (auto& [id, order] : seat_runners(offers(), layout)) {
    order.attempt = attempts_;
    order.restarts = restarts_;
    order.silence_ms = setup_.silence.count();
    order.is_full = order.is_full && setup_.terms.min_nodes == setup_.terms.max_nodes;
    shares_[id] = {runners_.at(id).offer, order.seats};
    tell_.runner(id, std::move(order));
  }
  ++attempts_;
  for (const auto& [id, offer] : offers())
    if (setup_.submitted && !layout.contains(id))
      dismiss(id, {job_state::completed});
}

void script_run::begin() {
  script_begin order;
  const int workers = world_size();
  std::set<int> nodes;
  for (const auto& [id, own] : shares_) {
    nodes.insert(own.seats.front().node_rank);
    if (own.seats.front().rank == 0) {
      order.master_address = own.ready->address;
      order.master_port = own.ready->master_port;
    }
    for (size_t at = 0; at < own.ready->worker_ports.size(); ++at) {
      order.worker_endpoints.resize(static_cast<size_t>(workers));
      order.worker_endpoints.at(static_cast<size_t>(own.seats.at(at).rank)) =
          to_string(endpoint{own.ready->address, own.ready->worker_ports[at]});
    }
  }
  // Like torchrun, a launch on one machine starts without a word.
  announce(fmt::format("{} worker{} on {} node{}", workers, workers == 1 ? "" : "s", nodes.size(),
                       nodes.size() == 1 ? "" : "s"),
           setup_.submitted || setup_.terms.max_nodes > 1 || scaled_to_);
  tell_.began();
  for (const auto& [id, own] : shares_)
    tell_.runner(id, order);
  phase_ = phase::running;
  has_run_ = true;
  try_size();
}

void script_run::on(runner_id id, const script_ready& message) {
  if (const auto own = shares_.find(id); own != shares_.end())
    own->second.ready = message;
  advance();
}

void script_run::on(runner_id id, const script_began& message) {
  const auto own = shares_.find(id);
  if (own == shares_.end())
    return;
  own->second.pids = message.pids;
  if (std::ranges::none_of(shares_, [](const auto& each) { return each.second.pids.empty(); }))
    tell_.running();
}

/// With no restart left, killing a frozen worker would end a job that SIGCONT can still save.
void script_run::on(runner_id id, const script_vitals& message) {
  const auto own = shares_.find(id);
  if (own == shares_.end())
    return;
  const auto& vitals = own->second.vitals = message.workers;
  const auto longest = std::ranges::max_element(vitals, {}, &worker_vitals::frozen_ms);
  if (longest == vitals.end() || milliseconds(longest->frozen_ms) < setup_.silence ||
      restarts_ == setup_.terms.max_restarts)
    return;
  const int rank = own->second.seats.at(static_cast<size_t>(longest - vitals.begin())).rank;
  fail({id,
        fmt::format("rank {} on node {} was frozen for {}", rank, printable(own->second.offer.node),
                    format_duration(setup_.silence)),
        false, rank});
}

void script_run::on(runner_id id, const script_ended& message) {
  if (const auto own = shares_.find(id); own != shares_.end())
    own->second.ended = message;
  advance();
}

void script_run::on(runner_id id, const script_failed& message) {
  auto& link = runners_.at(id);
  link.leaving = link.leaving || message.is_abandoned;
  if (const auto own = shares_.find(id); own != shares_.end() && !own->second.ended)
    fail({id,
          message.is_abandoned ? fmt::format("node {} was lost", printable(link.offer.node))
                               : message.headline,
          message.is_abandoned});
}

/// What goes wrong once the workers have been told to stop is no failure.
void script_run::fail(const fault& first) {
  if (phase_ != phase::preparing && phase_ != phase::running) {
    if (first.is_of_node && !outcome_)
      announce(first.headline);
    return;
  }
  fault_ = first;
  stop(SIGTERM, first.stuck_rank);
  tell_.later(quiet_wait, [this, attempt = attempts_] {
    if (attempts_ == attempt && fault_)
      announce(fmt::format("{}; the other workers have up to {} to end", fault_->headline,
                           format_duration(milliseconds(setup_.terms.grace_ms))));
  });
}

void script_run::stop(int signal, int killed_rank) {
  phase_ = phase::stopping;
  for (const auto& [id, own] : shares_)
    if (!own.ended)
      tell_.runner(id, script_stop{signal, killed_rank});
}

void script_run::conclude() {
  const bool succeeded = phase_ == phase::running;
  const auto failure = fault_ && !outcome_ ? describe_failure() : "";
  const bool scales_back = gives_size_up();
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
  if (!scales_back && restarts_ == setup_.terms.max_restarts)
    return end_with({.reason = failure});
  announce(failure);
  if (scales_back)
    return scale_back();
  announce(fmt::format("restart {} of {}", ++restarts_, setup_.terms.max_restarts));
}

std::string script_run::describe_failure() const {
  const auto& first = *shares_.at(fault_->runner).ended;
  auto report = fault_->is_of_node || fault_->stuck_rank >= 0 || first.failure.empty()
                    ? fault_->headline
                    : first.failure;
  // A rank that cleans up after an exception can outlast the peers that it has brought down.
  constexpr size_t longest_report = 8192;
  for (const auto& [id, own] : shares_)
    for (const auto& [rank, error] : own.ended->recorded)
      if (rank != first.failed_rank && report.size() < longest_report)
        report += fmt::format("\n  rank {} has recorded: {}", rank, error);
  return report;
}

/// The first outcome stands. An attempt that is still there must have been told to stop.
void script_run::end_with(script_over outcome) {
  if (!outcome_)
    outcome_ = std::move(outcome);
  if (phase_ >= phase::closing)
    return;
  if (!shares_.empty()) {
    return tell_.later(milliseconds(setup_.terms.grace_ms) + clearing_time, [this] {
      for (auto& [id, own] : shares_)
        own.ended.emplace();
      advance();
    });
  }
  phase_ = phase::closing;
  tell_.concluded(*outcome_);
  for (const auto& [id, link] : runners_)
    dismiss(id, *outcome_);
  tell_.later(clearing_time, [this] {
    runners_.clear();
    advance();
  });
}

} // namespace troupe
