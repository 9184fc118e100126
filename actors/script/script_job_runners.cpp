// How the runners of a launched script come and go.
#include "actors/script/script_job.hpp"

#include "config/text.hpp"

#include <fmt/format.h>

#include <csignal>

namespace troupe {

runner_id script_job::sender_id() {
  const auto sender = sender_as<caf::actor_addr>();
  for (const auto& [id, link] : runners_)
    if (link.handle.address() == sender)
      return id;
  return 0;
}

runner_offers script_job::offers() const {
  runner_offers all;
  for (const auto& [id, link] : runners_)
    if (!link.leaving)
      all.emplace(id, link.offer);
  return all;
}

std::string script_job::objection_to(const runner_hello& message) const {
  const auto flags = [](const script_terms& terms) {
    return fmt::format("--nnodes={}:{} --max-restarts={} --backend={}", terms.min_nodes,
                       terms.max_nodes, terms.max_restarts, terms.backend);
  };
  if (flags(message.terms) != flags(setup_.terms))
    return fmt::format("the job has {}, but this node has {}", flags(setup_.terms),
                       flags(message.terms));
  const int rank = message.offer.node_rank;
  int workers = message.offer.workers;
  for (const auto& [id, other] : offers()) {
    workers += other.workers;
    if ((other.node_rank < 0) != (rank < 0))
      return "either all nodes have a --node-rank, or all have --rdzv-backend=c10d";
    if (rank >= 0 && other.node_rank == rank)
      return fmt::format("node {} has joined with --node-rank {} already; give each node its own, "
                         "or use --rdzv-backend=c10d",
                         printable(other.node), rank);
  }
  return workers > max_workers ? fmt::format("a job can have {} workers at most", max_workers) : "";
}

void script_job::on(const runner_hello& message) {
  const auto runner = sender_as<runner_actor>();
  if (outcome_ || (setup_.submitted && !leases_.contains(message.offer.worker)))
    return send(runner, script_over{.reason = "the job has ended, or gone on without this node"});
  if (const auto why = objection_to(message); !why.empty())
    return send(runner, script_over{.reason = why, .bad_input = true});
  auto offer = message.offer;
  const auto has_name = [&](const auto& each) { return each.second.offer.node == offer.node; };
  for (int number = 2; !offer.shares_node && std::ranges::any_of(runners_, has_name); ++number)
    offer.node = fmt::format("{}-{}", message.offer.node, number);
  auto& link = runners_[++last_runner_] = {runner, offer};
  link.life.heard();
  monitor(runner);
  if (!setup_.submitted && std::ssize(offers()) > setup_.terms.max_nodes)
    send(runner, script_remark{"the job has all its nodes, so this one waits as a spare"});
  ++recent_runners_;
  later(std::chrono::milliseconds(setup_.terms.last_call_ms), [this] {
    --recent_runners_;
    advance();
  });
  advance();
}

/// Whether there are enough runners, and no more are about to come.
bool script_job::may_start() const {
  const auto present = offers();
  if (std::ssize(present) < setup_.terms.min_nodes)
    return false;
  if (std::ssize(present) >= nodes_wanted(present, setup_.terms, scaled_to_))
    return true;
  if (setup_.submitted && (lacking_.empty() || leases_.size() > runners_.size()))
    return false;
  return recent_runners_ == 0 || (setup_.submitted && phase_ == phase::gathering);
}

/// A runner that leaves in good order costs no restart, if the job can go on without it.
void script_job::on(const leaving& message) {
  const auto named = [&](const auto& each) { return each.second.offer.worker == message.worker; };
  const auto found =
      message.worker != 0 ? std::ranges::find_if(runners_, named) : runners_.find(sender_id());
  if (found == runners_.end() || std::exchange(found->second.leaving, true))
    return;
  const auto news = fmt::format("node {} is leaving", printable(found->second.offer.node));
  const auto own = shares_.find(found->first);
  if (own == shares_.end() || own->second.ended) {
    dismiss(found->first, {job_state::cancelled, "this node has left the job"});
  } else if (std::ssize(offers()) < setup_.terms.min_nodes) {
    fail({found->first, news});
  } else if (phase_ != phase::stopping) {
    announce(news + "; restarting without it");
    stop(SIGTERM);
  }
  advance();
}

void script_job::dismiss(runner_id id, const script_over& outcome) {
  auto& link = runners_.at(id);
  link.leaving = true;
  send(link.handle, outcome);
}

void script_job::on_down(const caf::actor_addr& peer) {
  followers_.erase(peer);
  logs_.forget(peer);
  if (setup_.owner && setup_.owner.address() == peer)
    return cancel(SIGKILL, {job_state::cancelled, "cancelled, as its launcher has gone"});
  const auto found = std::ranges::find_if(
      runners_, [&](const auto& each) { return each.second.handle.address() == peer; });
  // An agent will say how its runner has ended.
  if (found != runners_.end() && !setup_.submitted)
    lose(found->first, "was lost");
}

void script_job::lose(runner_id id, const std::string& cause) {
  const auto link = std::move(runners_.extract(id).mapped());
  if (leases_.erase(link.offer.worker) > 0)
    to_release_.push_back(link.offer.worker);
  if (const auto own = shares_.find(id); own != shares_.end() && !own->second.ended) {
    own->second.ended.emplace();
    fail({id, fmt::format("node {} {}", printable(link.offer.node), cause)});
  }
  advance();
}

void script_job::beat() {
  if (phase_ == phase::ended)
    return;
  std::vector<runner_id> silent;
  for (auto& [id, link] : runners_) {
    if (link.life.beat(setup_.beat_limit))
      send(link.handle, ping{});
    else
      silent.push_back(id);
  }
  const auto cause = "gave no sign of life for " + spell(setup_.settings.connection_timeout);
  for (const auto id : silent)
    dismiss(id, {.reason = "this node " + cause + ", and the job has given it up",
                 .is_given_up = true});
  for (const auto id : silent)
    lose(id, cause);
  later(setup_.settings.heartbeat_interval, [this] { beat(); });
}

/// Asks for the fewest nodes all at once, so that two jobs cannot block each other, and for the
/// rest one by one.
void script_job::staff() {
  if (!setup_.submitted)
    return;
  const auto present = offers();
  const auto held = static_cast<int>(leases_.size() - runners_.size() + present.size());
  const int missing = held < nodes_wanted(present, setup_.terms, scaled_to_)
                          ? std::max(setup_.terms.min_nodes - held, 1)
                          : 0;
  if (missing == requested_ && to_release_.empty())
    return;
  requested_ = missing;
  lacking_.clear();
  send(setup_.supervisor, group_change{.group = setup_.id,
                                       .request = ++request_,
                                       .release = std::exchange(to_release_, {}),
                                       .add = missing,
                                       .avoid = std::exchange(to_avoid_, {})});
}

void script_job::on(const group_changed& message) {
  for (const auto& terms : message.granted)
    leases_[terms.worker] = terms.node;
  if (message.request == request_) {
    requested_ = 0;
    lacking_.clear();
  }
  advance();
}

void script_job::on(const worker_news& message) {
  if (!leases_.contains(message.worker))
    return;
  const auto found = std::ranges::find_if(
      runners_, [&](const auto& each) { return each.second.offer.worker == message.worker; });
  if (found != runners_.end() && message.what == worker_news::kind::must_leave)
    return on(leaving{message.worker});
  if (found != runners_.end())
    return lose(found->first, message.detail.starts_with("was lost")
                                  ? "was lost"
                                  : "lost its launcher, which " + message.detail);

  const auto node = leases_.extract(message.worker).mapped();
  to_release_.push_back(message.worker);
  if (message.detail.starts_with("exited") || message.detail.starts_with("could not")) {
    const auto why = fmt::format("node {} cannot run the script: its launcher {}", printable(node),
                                 message.detail);
    to_avoid_.push_back(node);
    if (attempts_ > 0)
      announce(why + "; the job goes on without that node");
    else
      end_with({.reason = why, .bad_input = true});
  }
  advance();
}

} // namespace troupe
