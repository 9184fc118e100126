#include "actors/groups/pending_call.hpp"

#include "actors/groups/process_group_state.hpp"
#include "actors/groups/report_desk.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

namespace troupe::detail {
namespace {

constexpr size_t most_unanswered_calls = 100'000;

std::string rank_in_words(const remote_worker& worker, int rank) {
  return fmt::format("rank {} on node {}", rank, printable(worker.terms.node));
}

} // namespace

worker_lost loss_of(const remote_worker& worker, int rank, const std::string& when,
                    const std::string& role) {
  return {
      fmt::format("{}{} is lost{}: it {}", rank_in_words(worker, rank), role, when, *worker.lost),
      rank, *worker.lost};
}

std::shared_ptr<pending_call> pending_call::start(signal_kind kind, std::string what,
                                                  std::vector<part> parts) {
  static uint64_t last_id = 0;
  for (const auto& each : parts)
    if (each.worker->unanswered.size() >= most_unanswered_calls)
      throw std::length_error(fmt::format("{} has {} calls to do, which is the most; wait for some",
                                          rank_in_words(*each.worker, each.rank),
                                          most_unanswered_calls));
  auto call = std::make_shared<pending_call>();
  call->id_ = ++last_id;
  call->what_ = std::move(what);
  call->parts_ = std::move(parts);
  auto& all = call->parts_;
  const auto dead =
      std::ranges::find_if(all, [](auto& each) { return each.worker->lost.has_value(); });
  if (dead != all.end())
    call->cause_ = static_cast<size_t>(dead - all.begin());
  for (size_t at = 0; at < all.size(); ++at) {
    auto request = std::move(all[at].request);
    all[at].ended = call->cause_.has_value();
    if (all[at].ended)
      continue;
    ++call->open_;
    all[at].worker->unanswered[call->id_] = {call, at};
    all[at].worker->tell(kind, call->id_, std::move(request));
  }
  return call;
}

std::shared_ptr<pending_call> pending_call::start(const remote_call& call,
                                                  const worker_list& ranked,
                                                  std::optional<int> rank,
                                                  const process_group_state* within) {
  auto kind = within != nullptr ? signal_kind::member_call : signal_kind::call;
  auto request = call.packed();
  // The workers are asked even so: if a death has ended it, the call then fails for that cause.
  if (within != nullptr && within->ended) {
    kind = signal_kind::late_call;
    request = share(*within->ended);
  }
  std::vector<part> parts;
  if (rank)
    parts.push_back({at_rank(ranked, *rank), *rank, request});
  else
    for (const auto& each : ranked)
      parts.push_back({each, static_cast<int>(parts.size()), request});
  return start(kind, in_quotes(call.name()), std::move(parts));
}

void pending_call::answered(size_t at, signal_kind answer, std::string bytes) {
  parts_[at].answer = answer;
  parts_[at].bytes = std::move(bytes);
  if (answer == signal_kind::running)
    return group_lock::notify();
  end(at);
}

void pending_call::lose(size_t at) {
  parts_[at].answer = cancelled_ ? std::optional(signal_kind::cancelled) : std::nullopt;
  end(at);
  // The calls of a graph that has ended would keep their workers from compiling the next.
  if (read_whole)
    cancel();
}

void pending_call::end(size_t at) {
  const auto answer = parts_[at].answer;
  parts_[at].ended = true;
  if (--open_ == 0)
    resumes_from.reset();
  if (!cause_ && answer != signal_kind::returned && answer != signal_kind::interrupted)
    cause_ = at;
  if (settled() || cancelled_)
    group_lock::notify();
}

void pending_call::cancel() {
  if (std::exchange(cancelled_, true))
    return;
  for (const auto& each : parts_)
    if (!each.ended)
      each.worker->tell(signal_kind::cancel, id_);
}

void pending_call::abandon() {
  if (!settled())
    abandoned_ = true;
  cancel();
  group_lock::notify();
}

void pending_call::throw_failure() const {
  if (abandoned_)
    throw call_cancelled(what_ + " was cancelled by a shutdown", parts_.front().rank, "cancelled");
  const auto failed =
      cause_ ? parts_.begin() + static_cast<ptrdiff_t>(*cause_)
             : std::ranges::find(parts_, std::optional(signal_kind::interrupted), &part::answer);
  if (failed == parts_.end())
    return;
  if (!failed->answer)
    throw loss_of(*failed->worker, failed->rank, ", so " + what_ + " failed", failed->role);
  // A graph's workers are of several groups, in which ranks repeat.
  const auto who = rank_in_words(*failed->worker, failed->rank) +
                   (failed->role.empty() ? "" : fmt::format(" (pid {})", failed->worker->pid));
  if (failed->answer == signal_kind::cancelled)
    throw call_cancelled(fmt::format("{} was cancelled in {}", what_, who), failed->rank,
                         "cancelled");
  throw remote_error(fmt::format("{} failed in {}: {}", what_, who, printable(failed->bytes)),
                     failed->rank, failed->bytes);
}

void pending_call::refuse_own_wait() const {
  for (const auto& each : parts_)
    if (!each.ended)
      each.worker->reports->refuse_wait();
}

bool pending_call::await(group_lock& lock, instant deadline) const {
  if (!settled())
    refuse_own_wait();
  if (!lock.wait(deadline, [this] { return settled(); }))
    return false;
  throw_failure();
  return true;
}

} // namespace troupe::detail
