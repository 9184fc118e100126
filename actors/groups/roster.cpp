// Changing who is in a group.
#include "actors/groups/roster.hpp"

#include "actors/groups/pending_call.hpp"
#include "actors/groups/process_group_state.hpp"
#include "actors/groups/report_desk.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

/// For the supervisor to answer, a worker to shake hands, and an agent to reap.
constexpr auto cluster_patience = 10s;

shared_bytes assignment_of(const remote_worker& worker) {
  const auto& visible = worker.terms.kind.visible_gpus;
  assignment given{.ranks = worker.ranks,
                   .threads =
                       static_cast<int>(std::clamp<milli>(worker.terms.cpus / 1000, 1, 1024))};
  for (const int gpu : worker.terms.gpus)
    given.devices.push_back(static_cast<int>(std::ranges::find(visible, gpu) - visible.begin()));
  return packed(given);
}

/// Leaving would interrupt the collectives of the others, so those that leave too are waited for.
bool may_stop(const remote_worker& worker) {
  const auto busy = [](auto& each) {
    return !each->end_reason.empty() && !each->unanswered.empty();
  };
  return worker.unanswered.empty() &&
         !(worker.world && std::ranges::any_of(worker.world->members, busy));
}

} // namespace

roster::roster(group_plan plan)
    : plan_(std::move(plan)), gate_(load_cluster_key(troupe_home()), gate::when_behind::push_back),
      reservation_(plan_.cluster->calls().book(
          plan_.needs, {plan_.options.place == placement::packed, plan_.options.own_gpus_only},
          listener())) {}

void roster::add(int count) {
  const std::scoped_lock turn(changing_);
  group_lock lock;
  if (count < 1 || count > max_workers - std::ssize(members_))
    throw input_error(fmt::format("cannot add {} workers to {}; a group has from 1 to {}", count,
                                  members_.size(), max_workers));
  grow(lock, count, {});
}

void roster::replace(worker_list workers, const std::string& cause) {
  {
    // Another change may be waiting for room, and that must not keep these alive.
    const group_lock lock;
    keep_members(workers);
    for (const auto& each : workers)
      each->lose(cause);
  }
  const std::scoped_lock turn(changing_);
  group_lock lock;
  keep_members(workers);
  if (!workers.empty())
    grow(lock, static_cast<int>(workers.size()), workers);
}

void roster::remove(worker_list workers, std::chrono::milliseconds grace) {
  const std::scoped_lock turn(changing_);
  group_lock lock;
  keep_members(workers);
  auto rest = members_;
  std::erase_if(rest, [&](auto& each) { return std::ranges::count(workers, each) > 0; });
  if (rest.empty())
    throw input_error("a group keeps one worker or more; to end them all, shut it down");
  seat_members(rest);
  dismiss(lock, workers, grace, "was removed from its group");
}

void roster::close(std::chrono::milliseconds grace) {
  {
    const group_lock lock;
    closing_ = true;
    group_lock::notify();
  }
  const std::scoped_lock turn(changing_);
  group_lock lock;
  if (!reservation_)
    return;
  dismiss(lock, std::exchange(members_, {}), grace, "was shut down");
  if (answered_ == request_) {
    reservation_->end(++request_);
    lock.wait(deadline_after(cluster_patience),
              [this] { return answered_ == request_ || supervisor_lost_; });
  }
  const auto ended = std::move(reservation_);
  lock.unlock();
}

void roster::grow(group_lock& lock, int count, const worker_list& replaced) {
  throw_if_over();
  auto next = members_;
  std::erase_if(next, [&](auto& each) { return std::ranges::count(replaced, each) > 0; });
  try {
    reserve(lock, count, replaced);
    auto replacements = newcomers_;
    for (const auto& old : replaced) {
      // A replacement on the same node and GPUs gets the same rank.
      const auto replacement = std::ranges::max_element(replacements, {}, [&](auto& each) {
        return std::pair(each->terms.node == old->terms.node, each->terms.gpus == old->terms.gpus);
      });
      (*replacement)->seniority = old->seniority;
      replacements.erase(replacement);
    }
    next.insert(next.end(), newcomers_.begin(), newcomers_.end());
    for (const auto& [worker, place] : seated(next, false))
      if (worker->ranks.rank < 0)
        worker->ranks = ranks_of(place);
    set_up(lock, deadline_after(plan_.options.start_timeout));
  } catch (...) {
    dismiss(lock, std::exchange(newcomers_, {}), 0ms, "was not needed");
    throw;
  }
  for (const auto& old : replaced)
    old->replacement = *std::ranges::find(newcomers_, old->seniority, &remote_worker::seniority);
  newcomers_.clear();
  seat_members(next);
}

void roster::reserve(group_lock& lock, int count, const worker_list& replaced) {
  const auto timeout = plan_.options.placement_timeout;
  const auto deadline = deadline_after(timeout);
  shortage_.clear();
  ask(replaced, count);
  const auto over = [this] { return answered_ == request_ || closing_ || supervisor_lost_; };
  lock.wait(deadline_after(cluster_patience), [&] { return over() || !shortage_.empty(); });
  lock.wait(deadline, over);
  throw_if_over();
  if (answered_ != request_)
    throw std::runtime_error(fmt::format(
        "group {} found no place in {}: {}", reservation_->id(), format_duration(timeout),
        shortage_.empty() ? "the supervisor does not answer" : shortage_));
}

void roster::set_up(group_lock& lock, instant deadline) {
  const auto& options = plan_.options;
  const auto await = [&](const std::string& what, const auto& done) {
    const auto lost = [this] {
      return std::ranges::find_if(newcomers_, [](auto& each) { return each->lost.has_value(); });
    };
    if (!lock.wait(deadline, [&] { return done() || closing_ || lost() != newcomers_.end(); }))
      throw std::runtime_error(
          fmt::format("the workers of group {} were not ready within {}: {} took too long",
                      reservation_->id(), format_duration(options.start_timeout), what));
    throw_if_over();
    if (const auto dead = lost(); dead != newcomers_.end())
      throw loss_of(**dead, (*dead)->ranks.rank, " before it was ready");
  };
  const auto run = [&](signal_kind kind, const std::string& what, const remote_call* given) {
    std::vector<pending_call::part> parts;
    for (const auto& each : newcomers_)
      parts.push_back(
          {each, each->ranks.rank, given != nullptr ? given->packed() : assignment_of(*each)});
    auto call = pending_call::start(kind, what, std::move(parts));
    await(what, [&] { return call->settled(); });
    call->throw_failure();
    return call;
  };

  for (const auto& each : newcomers_) {
    await("starting the program", [&] { return each->port != 0; });
    connect(lock, each);
  }
  require_one_program(*run(signal_kind::assign, "starting libtorch", nullptr));
  if (const auto& wanted = options.worker_class)
    run(signal_kind::build, "making " + in_quotes(wanted->name()), &*wanted);
  if (const auto& hook = options.init)
    run(signal_kind::call, "the hook " + in_quotes(hook->name()), &*hook);
}

void roster::connect(group_lock& lock, const std::shared_ptr<remote_worker>& worker) {
  const endpoint where{worker->terms.address, worker->port};
  unique_fd socket;
  lock.unlock();
  try {
    socket = gate_.connect(where, cluster_patience).plain;
  } catch (const gate_error&) {
    socket.reset();
  }
  lock.lock();
  if (!socket) {
    // If it has died, its agent is about to say how.
    lock.wait(deadline_after(2s), [&] { return worker->lost.has_value(); });
    worker->lose(fmt::format("cannot be reached at {}; a driver must be able to connect to any "
                             "port at each node's --address",
                             to_string(where)));
  }
  if (worker->lost)
    return;
  const std::weak_ptr weak = worker;
  worker->link = loop_.attach(
      std::move(socket),
      [weak](frame given) {
        group_lock held;
        const auto alive = weak.lock();
        if (alive && static_cast<signal_kind>(given.kind) >= signal_kind::checkpoint)
          alive->reports->serve(held, *alive, std::move(given));
        else if (alive)
          alive->on(std::move(given));
      },
      [this, weak] { on_hang_up(weak); });
}

void roster::require_one_program(const pending_call& assigned) {
  // With no worker left, there is none that the newcomers could differ from.
  if (std::ranges::all_of(members_, [](auto& each) { return each->lost.has_value(); }))
    program_.reset();
  for (const auto& each : assigned.parts()) {
    const auto id = unpacked<uint32_t>(each.bytes);
    if (program_.value_or(id) != id)
      throw input_error(fmt::format("{} on node {} is not the build that the other workers run",
                                    printable(plan_.needs.program),
                                    printable(each.worker->terms.node)));
    program_ = id;
  }
}

void roster::seat_members(const worker_list& workers) {
  members_.clear();
  std::vector<seat> seats;
  for (const auto& [worker, place] : seated(workers, false)) {
    if (std::exchange(worker->ranks, ranks_of(place)) != ranks_of(place))
      worker->tell(signal_kind::assign, 0, assignment_of(*worker));
    members_.push_back(worker);
    seats.push_back(place);
  }
  reservation_->ranked(seats);
}

void roster::dismiss(group_lock& lock, const worker_list& workers, std::chrono::milliseconds grace,
                     const std::string& cause) {
  for (const auto& each : workers)
    each->end_reason = cause;
  auto untold = workers;
  const auto all_gone = [&] {
    std::erase_if(untold, [](auto& each) {
      const bool stops = may_stop(*each);
      if (stops)
        each->tell(signal_kind::stop, 0);
      return stops;
    });
    return std::ranges::all_of(workers, [](auto& each) { return each->lost.has_value(); });
  };
  if (grace > 0ms)
    lock.wait(deadline_after(grace), all_gone);
  for (const auto& each : workers)
    each->lose(cause);

  const auto deadline = deadline_after(cluster_patience);
  const auto freed = [&] {
    return supervisor_lost_ ||
           (answered_ == request_ && std::ranges::all_of(workers, &remote_worker::reaped));
  };
  ask(workers, 0);
  if (lock.wait(deadline, freed) && !unwanted_.empty()) {
    ask({}, 0);
    lock.wait(deadline, freed);
  }
}

void roster::ask(const worker_list& release, int add) {
  auto ids = std::exchange(unwanted_, {});
  for (const auto& each : release)
    ids.push_back(each->terms.worker);
  reservation_->change(++request_, ids, add);
}

void roster::keep_members(worker_list& workers) const {
  if (closing_)
    throw_if_over();
  const std::set wanted(workers.begin(), workers.end());
  workers = members_;
  std::erase_if(workers, [&](auto& each) { return !wanted.contains(each); });
}

void roster::throw_if_over() const {
  if (closing_)
    throw std::runtime_error("the group was shut down meanwhile");
  if (supervisor_lost_)
    throw std::runtime_error(
        fmt::format("lost the supervisor at {}; make a new troupe::cluster, and a new group on it",
                    to_string(plan_.cluster->address())));
}

} // namespace troupe::detail
