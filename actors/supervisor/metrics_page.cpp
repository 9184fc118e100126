#include "actors/supervisor/metrics_page.hpp"

#include "actors/insight/prometheus.hpp"
#include "net/host_probe.hpp"

#include <caf/scoped_actor.hpp>

namespace troupe {
namespace {

constexpr std::chrono::seconds scrape_patience{5};

/// None if anyone is late: a page that lacks a job would say that there is none.
std::optional<cluster_status> survey_for_metrics(caf::actor_system& system,
                                                 const supervisor_actor& supervisor) {
  caf::scoped_actor self(system);
  cluster_status cluster;
  bool late = false;
  self->send(supervisor, cluster_query{});
  for (size_t awaited = 1; awaited > 0 && !late; --awaited)
    self->receive(
        [&](cluster_found& found) {
          cluster.nodes = std::move(found.nodes);
          cluster.groups = std::move(found.groups);
          awaited += found.jobs.size();
          for (const auto& [id, job] : found.jobs)
            self->send(caf::actor_cast<job_actor>(job), job_command{});
        },
        [&](job_answer& answer) { cluster.jobs.push_back(std::move(answer.status)); },
        caf::after(scrape_patience) >> [&] { late = true; });
  std::ranges::sort(cluster.jobs, {}, &job_status::id);
  return late ? std::nullopt : std::optional(std::move(cluster));
}

} // namespace

http_response metrics_page(const http_request& request, caf::actor_system& system,
                           const supervisor_actor& supervisor) {
  if (request.target.substr(0, request.target.find('?')) != "/metrics")
    return {404, "troupe serves only /metrics\n", "text/plain"};
  if (request.method != "GET" && request.method != "HEAD")
    return {405, "/metrics can only be read\n", "text/plain"};
  const auto cluster = survey_for_metrics(system, supervisor);
  if (!cluster)
    return {503, "the supervisor or one of its jobs gave no answer in 5 s\n", "text/plain"};
  return {200, prometheus_text(*cluster, resident_bytes()),
          "text/plain; version=0.0.4; charset=utf-8"};
}

} // namespace troupe
