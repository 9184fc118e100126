#include "actors/state/scheduler.hpp"

#include <algorithm>
#include <tuple>

namespace troupe {
namespace {

/// Whether the job could get enough to train, if those in `yielding` gave up their workers.
bool could_train(const pool& workers, const claim& job,
                 const std::vector<const claim*>& yielding = {}) {
  int missing = job.least - workers.count_workers(job.job);
  if (missing <= 0)
    return true;
  auto trial = workers;
  for (const auto* other : yielding)
    for (const auto id : workers.workers_of(other->job)) {
      trial.add_free_memory(workers.find(id)->terms.node, other->needs.memory);
      trial.remove(id);
    }
  while (missing > 0 && trial.lend(job.job, job.needs))
    --missing;
  return missing == 0;
}

std::vector<const claim*> jobs_to_yield(const pool& workers, const std::vector<claim>& claims) {
  const auto is_short = [&](const claim& job) {
    return workers.count_workers(job.job) < job.least;
  };
  std::vector<const claim*> idlers;
  for (const auto& job : claims)
    if (job.may_yield && is_short(job) && workers.count_workers(job.job) > 0)
      idlers.push_back(&job);
  for (const auto& job : claims) {
    auto others = idlers;
    std::erase(others, &job);
    if (!others.empty() && job.asked > 0 && is_short(job) && !could_train(workers, job) &&
        could_train(workers, job, others))
      return others;
  }
  return {};
}

} // namespace

schedule share_out(pool& workers, std::vector<claim> claims) {
  std::ranges::sort(claims, {}, [&](const claim& job) {
    return std::tuple(workers.count_workers(job.job) == 0, !job.has_run, job.job);
  });
  schedule result;
  for (const auto& job : claims) {
    if (job.asked > 0 && !(result.holds_back && job.needs.reserves()) && could_train(workers, job))
      for (auto& grants = result.grants[job.job]; std::ssize(grants) < job.asked;) {
        auto grant = workers.lend(job.job, job.needs);
        if (!grant)
          break;
        grants.push_back(std::move(*grant));
      }
    result.holds_back = result.holds_back || (job.about_to_ask && job.needs.reserves());
  }
  for (const auto* job : jobs_to_yield(workers, claims))
    result.yielding.push_back(job->job);
  return result;
}

} // namespace troupe
