#include "troupe/executor.hpp"

#include "actors/groups/pending_call.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <numeric>
#include <set>

namespace troupe {
namespace {

void shut_down_and_print(executor& running) {
  try {
    running.shutdown();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "troupe: %s\n", error.what());
  }
}

} // namespace

struct executor::impl {
  using call_ptr = std::shared_ptr<detail::pending_call>;

  impl(const cluster& where, executor_options given)
      : options(std::move(given)), group(where, options.group) {}

  /// Brings the workers into order and runs `call`, if any, until that succeeds.
  call_ptr persist(const remote_call* call) {
    for (;;) {
      try {
        if (!in_order || (world && world->ended() && lost_ranks().empty()))
          mend();
        return call != nullptr ? run_on_all(*call) : nullptr;
      } catch (const worker_lost& loss) {
        count(loss);
      }
    }
  }

  void count(const worker_lost& loss) {
    in_order = false;
    restarts = options.on_failure == failure_policy::restart_all;
    if (++failures <= options.max_failures) {
      std::fprintf(stderr, "troupe: %s; mending failure %d of at most %d\n", loss.what(), failures,
                   options.max_failures);
      return;
    }
    end({});
    throw worker_lost(fmt::format("{}; that is failure {}, and max_failures is {}", loss.what(),
                                  failures, options.max_failures),
                      loss.rank(), loss.message());
  }

  void mend() {
    in_order = false;
    if (!group.started()) {
      group.start();
    } else if (restarts) {
      world.reset();
      std::vector<int> all(static_cast<size_t>(group.size()));
      std::iota(all.begin(), all.end(), 0);
      group.replace_workers(all);
    } else {
      auto unfit = unfit_ranks();
      for (const auto& each : group.workers())
        if (const int rank = each.ranks().rank; !each.lost() && std::ranges::count(unfit, rank) > 0)
          std::fprintf(
              stderr,
              "troupe: rank %d did not leave a failed call within %s; replacing that worker\n",
              rank, format_duration(options.grace).c_str());
      for (const auto& [rank, hook] : run_shutdown_hook(unfit)) {
        try {
          finish_hook(rank, hook);
        } catch (const std::runtime_error& error) {
          std::fprintf(stderr, "troupe: %s; replacing that worker\n", error.what());
          unfit.push_back(rank);
        }
      }
      world.reset();
      group.replace_workers(unfit);
    }
    restarts = false;
    if (options.process_group)
      world.emplace(group.workers(), *options.process_group);
    for (const auto& each : group.workers())
      hooked.insert(each.id());
    if (options.on_start)
      run_on_all(*options.on_start, detail::deadline_after(options.group.start_timeout));
    in_order = true;
  }

  call_ptr run_on_all(const remote_call& call, detail::instant deadline = detail::never()) {
    latest = group.submit(call, {});
    detail::group_lock lock;
    try {
      if (latest->await(lock, deadline))
        return std::exchange(latest, nullptr);
      give_up_latest();
      throw std::runtime_error(fmt::format(
          "the start hook {} took more than {}; group_options.start_timeout allows it more",
          latest->what(), format_duration(options.group.start_timeout)));
    } catch (const worker_lost&) {
      give_up_latest();
      throw;
    } catch (const remote_error&) {
      const bool was_in_order = in_order;
      give_up_latest();
      // An exception may be no more than a survivor's answer to a death.
      lock.wait(grace_ends, [this] { return latest->ended(); });
      for (const auto& each : latest->parts())
        if (each.worker->lost)
          throw loss_of(*each.worker, each.rank, ", so " + latest->what() + " failed");
      in_order = was_in_order && latest->ended();
      throw;
    }
  }

  void give_up_latest() {
    in_order = false;
    latest->cancel();
    grace_ends = detail::deadline_after(options.grace);
  }

  /// Those that are lost, or do not leave the call that was given up.
  std::vector<int> unfit_ranks() const {
    auto ranks = lost_ranks();
    if (!latest)
      return ranks;
    detail::group_lock lock;
    lock.wait(grace_ends, [this] { return latest->ended(); });
    for (const auto& each : latest->parts())
      if (!each.ended)
        ranks.push_back(each.worker->ranks.rank);
    return ranks;
  }

  std::vector<int> lost_ranks() const {
    std::vector<int> ranks;
    for (const auto& each : group.workers())
      if (each.lost())
        ranks.push_back(each.ranks().rank);
    return ranks;
  }

  /// Starts the hook in each worker that is owed it and able to run it.
  std::map<int, future<void>> run_shutdown_hook(const std::vector<int>& unfit) {
    std::map<int, future<void>> hooks;
    for (const auto& each : group.workers()) {
      const int rank = each.ranks().rank;
      if (options.on_shutdown && hooked.contains(each.id()) && std::ranges::count(unfit, rank) == 0)
        hooks.emplace(rank, future<void>(group.submit(*options.on_shutdown, rank), false));
    }
    hooked.clear();
    hooks_due = detail::deadline_after(options.grace);
    return hooks;
  }

  void finish_hook(int rank, const future<void>& hook) const {
    if (!hook.wait_for(std::chrono::ceil<std::chrono::milliseconds>(
            hooks_due - std::chrono::steady_clock::now())))
      throw std::runtime_error(fmt::format("the shutdown hook took more than {} in rank {}; "
                                           "executor_options.grace allows it more",
                                           format_duration(options.grace), rank));
    hook.get();
  }

  void end(std::chrono::milliseconds grace) {
    started = in_order = restarts = false;
    world.reset();
    latest.reset();
    hooked.clear();
    group.shutdown(grace);
  }

  executor_options options;
  worker_group group;
  std::optional<process_group> world;
  bool started = false;
  bool in_order = false; ///< All workers are idle, connected, and past the start hook.
  bool restarts = false; ///< Whether mending replaces all.
  int failures = 0;
  std::set<int64_t> hooked; ///< The workers that were given the start hook.
  call_ptr latest;          ///< The last call, if it failed.
  detail::instant grace_ends;
  detail::instant hooks_due;
};

executor::executor(const cluster& where, executor_options options) {
  if (options.max_failures < 0 || options.grace.count() < 0)
    throw input_error("an executor's max_failures and grace cannot be negative");
  impl_ = std::make_unique<impl>(where, std::move(options));
}

executor::~executor() {
  shut_down_and_print(*this);
}

void executor::start() {
  if (std::exchange(impl_->started, true))
    throw std::logic_error("the executor is started already");
  impl_->failures = 0;
  try {
    impl_->persist(nullptr);
  } catch (...) {
    impl_->end({});
    throw;
  }
}

void executor::shutdown() {
  if (!impl_->started)
    return;
  std::exception_ptr failure;
  for (const auto& [rank, hook] : impl_->run_shutdown_hook(impl_->unfit_ranks())) {
    try {
      impl_->finish_hook(rank, hook);
    } catch (const std::runtime_error&) {
      failure = failure ? failure : std::current_exception();
    }
  }
  impl_->end(impl_->options.grace);
  if (failure)
    std::rethrow_exception(failure);
}

std::shared_ptr<detail::pending_call> executor::perform(const remote_call& call) {
  if (!impl_->started)
    throw std::logic_error("the executor is not running: it is not started, or is shut down");
  return impl_->persist(&call);
}

std::shared_ptr<detail::pending_call> executor::perform_once(const remote_call& call) {
  start();
  impl::call_ptr done;
  try {
    done = perform(call);
  } catch (...) {
    shut_down_and_print(*this); // The first error is not to be lost to one in the hook.
    throw;
  }
  shutdown();
  return done;
}

int executor::failures() const {
  return impl_->failures;
}

const worker_group& executor::group() const {
  return impl_->group;
}

} // namespace troupe
