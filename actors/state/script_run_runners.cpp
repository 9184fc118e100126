// How the runners of a launched script come and go.
#include "actors/state/script_run.hpp"

#include "base/text.hpp"

#include <fmt/format.h>

#include <csignal>

namespace troupe {

runner_id script_run::runner_of(worker_id worker) const {
  for (const auto& [id, link] : runners_)
    if (link.offer.worker == worker)
      return id;
  return 0;
}

runner_offers script_run::offers() const {
  runner_offers all;
  for (const auto& [id, link] : runners_)
    if (!link.leaving)
      all.emplace(id, link.offer);
  return all;
}

std::string script_run::objection_to(const runner_hello& message) const {
  const auto flags = [](const script_terms& terms) {
    return fmt::format("--nnodes={}:{} --backend={}", terms.min_nodes, terms.max_nodes,
                       terms.backend);
  };
  if (flags(message.terms) != flags(setup_.terms))
    return fmt::format("the job has {}, but this node has {}", flags(setup_.terms),
                       flags(message.terms));
  // As in torchrun, node 0 need not say so.
  const auto is_unranked = [](const runner_offer& one) { return one.node_rank < 0 && !one.hosts; };
  const int rank = message.offer.node_rank;
  int workers = message.offer.workers;
  for (const auto& [id, other] : offers()) {
    workers += other.workers;
    if ((is_unranked(other) && rank >= 0) || (is_unranked(message.offer) && other.node_rank >= 0))
      return "either all nodes have a --node-rank, or all have --rdzv-backend=c10d";
    if (rank >= 0 && other.node_rank == rank)
      return fmt::format("node {} has joined with --node-rank {} already; give each node its own, "
                         "or use --rdzv-backend=c10d",
                         printable(other.node), rank);
  }
  return workers > max_workers ? fmt::format("a job can have {} workers at most", max_workers) : "";
}

void script_run::on(runner_id id, const runner_hello& message) {
  if (outcome_ || (setup_.submitted && !leases_.contains(message.offer.worker)))
    return tell_.runner(id,
                        script_over{.reason = "the job has ended, or gone on without this node"});
  if (const auto why = objection_to(message); !why.empty())
    return tell_.runner(id, script_over{.reason = why, .bad_input = true});
  auto offer = message.offer;
  const auto has_name = [&](const auto& each) { return each.second.offer.node == offer.node; };
  for (int number = 2; !offer.shares_node && std::ranges::any_of(runners_, has_name); ++number)
    offer.node = fmt::format("{}-{}", message.offer.node, number);
  runners_[id] = {offer};
  if (message.terms.max_restarts != setup_.terms.max_restarts)
    tell_.runner(id, script_remark{fmt::format("the job has --max-restarts={}, from its first node",
                                               setup_.terms.max_restarts)});
  if (!setup_.submitted && std::ssize(offers()) > setup_.terms.max_nodes)
    tell_.runner(id, script_remark{"the job has all its nodes, so this one waits as a spare"});
  ++recent_runners_;
  tell_.later(std::chrono::milliseconds(setup_.terms.last_call_ms), [this] {
    --recent_runners_;
    advance();
  });
  advance();
}

/// Whether there are enough runners, and no more are about to come.
bool script_run::may_start() const {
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
void script_run::leave(runner_id id) {
  const auto found = runners_.find(id);
  if (found == runners_.end() || std::exchange(found->second.leaving, true))
    return;
  const auto news = fmt::format("node {} is leaving", printable(found->second.offer.node));
  const auto own = shares_.find(id);
  if (own == shares_.end() || own->second.ended) {
    dismiss(id, {job_state::cancelled, "this node has left the job"});
  } else if (std::ssize(offers()) < setup_.terms.min_nodes) {
    fail({id, news});
  } else if (phase_ != phase::stopping) {
    announce(news + "; restarting without it");
    stop(SIGTERM);
  }
  advance();
}

void script_run::dismiss(runner_id id, const script_over& outcome) {
  runners_.at(id).leaving = true;
  tell_.runner(id, outcome);
}

void script_run::lose(runner_id id, const std::string& cause) {
  const auto link = std::move(runners_.extract(id).mapped());
  if (leases_.erase(link.offer.worker) > 0)
    to_release_.push_back(link.offer.worker);
  if (const auto own = shares_.find(id); own != shares_.end() && !own->second.ended) {
    own->second.ended.emplace();
    fail({id, fmt::format("node {} {}", printable(link.offer.node), cause)});
  }
  advance();
}

void script_run::give_up(runner_id id) {
  const auto cause = "gave no sign of life for " + format_duration(setup_.silence);
  dismiss(id,
          {.reason = "this node " + cause + ", and the job has given it up", .is_given_up = true});
  lose(id, cause);
}

/// Asks for the fewest nodes all at once, so that two jobs cannot block each other, and for the
/// rest one by one.
void script_run::staff() {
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
  tell_.supervisor({.group = setup_.id,
                    .request = ++request_,
                    .release = std::exchange(to_release_, {}),
                    .add = missing,
                    .avoid = std::exchange(to_avoid_, {})});
}

void script_run::granted(int64_t request, const std::vector<lease>& leases) {
  for (const auto& terms : leases)
    leases_[terms.worker] = terms.node;
  if (request == request_) {
    requested_ = 0;
    lacking_.clear();
  }
  advance();
}

void script_run::lacking(const std::string& reason) {
  lacking_ = reason;
  advance();
}

void script_run::gone(worker_id worker, loss_kind loss, const std::string& detail) {
  if (!leases_.contains(worker))
    return;
  if (const auto id = runner_of(worker))
    return lose(id, loss == loss_kind::with_its_node ? "was lost"
                                                     : "lost its launcher, which " + detail);

  const auto node = leases_.extract(worker).mapped();
  to_release_.push_back(worker);
  if (loss == loss_kind::exited) {
    const auto why =
        fmt::format("node {} cannot run the script: its launcher {}", printable(node), detail);
    to_avoid_.push_back(node);
    if (attempts_ > 0)
      announce(why + "; the job goes on without that node");
    else
      end_with({.reason = why, .bad_input = true});
  }
  advance();
}

} // namespace troupe
