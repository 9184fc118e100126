#include "actors/supervisor/metrics_page.hpp"

#include "actors/insight/prometheus.hpp"
#include "base/host_probe.hpp"

#include <caf/scoped_actor.hpp>

namespace troupe {
namespace {

/// None if the supervisor is late. A job that is, since its disk hangs, counts as paused.
std::optional<cluster_status> survey_for_metrics(caf::actor_system& system,
                                                 const supervisor_actor& supervisor) {
  caf::scoped_actor self(system);
  std::optional<cluster_status> cluster;
  self->send(supervisor, cluster_query{});
  for (size_t awaited = 1; awaited > 0; --awaited)
    self->receive(
        [&](cluster_found& found) {
          cluster = {.nodes = std::move(found.nodes), .groups = std::move(found.groups)};
          awaited += found.jobs.size();
          for (const auto& [id, job] : found.jobs) {
            cluster->jobs.push_back({.id = id, .state = job_state::paused});
            self->send(caf::actor_cast<job_actor>(job), job_command{});
          }
        },
        [&](job_answer& answer) {
          *std::ranges::find(cluster->jobs, answer.status.id, &job_status::id) = answer.status;
        },
        caf::after(std::chrono::seconds(5)) >> [&] { awaited = 1; });
  return cluster;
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
    return {503, "the supervisor gave no answer in 5 s\n", "text/plain"};
  return {200, prometheus_text(*cluster, resident_bytes()),
          "text/plain; version=0.0.4; charset=utf-8"};
}

} // namespace troupe
