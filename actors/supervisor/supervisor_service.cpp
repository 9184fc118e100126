#include "actors/services.hpp"

#include "actors/protocol/runtime.hpp"
#include "actors/supervisor/metrics_page.hpp"
#include "actors/supervisor/supervisor.hpp"
#include "base/errors.hpp"
#include "base/home.hpp"
#include "net/tcp.hpp"

#include <caf/scoped_actor.hpp>
#include <fmt/format.h>

#include <future>
#include <thread>

namespace troupe {
namespace {

/// A job waits for the disk of its --out, and so holds a thread for as long as that hangs. It
/// cannot be a detached actor: CAF never shuts down while a message on its way refers to one.
constexpr int scheduler_threads = 32;

supervisor_setup read_setup(const cluster_settings& settings, notice_sink notice,
                            const std::filesystem::path& state) {
  supervisor_setup setup{.settings = settings,
                         .notice = notice ? std::move(notice) : [](const std::string&) {},
                         .cluster = {.cluster = random_secret().substr(0, 16)}};
  if (!state.empty()) {
    setup.state = std::make_shared<state_folder>(state);
    setup.cluster = setup.state->read_cluster(setup.notice).value_or(setup.cluster);
    setup.jobs = setup.state->read_jobs(setup.notice);
  }
  return setup;
}

unique_fd listen_for_metrics(const std::string& address) {
  try {
    return address.empty() ? unique_fd() : tcp_listen(parse_endpoint(address));
  } catch (const input_error& error) {
    throw input_error(std::string("metrics: ") + error.what());
  }
}

} // namespace

struct supervisor_service::impl {
  impl(const cluster_settings& settings, const supervisor_setup& setup)
      : actors(settings, scheduler_threads), notice(setup.notice) {
    std::tie(handle, self) = spawn_local<supervisor>(actors.system(), setup);
  }

  impl(const impl&) = delete;
  impl& operator=(const impl&) = delete;
  ~impl() {
    metrics.reset();
    caf::anon_send_exit(handle, caf::exit_reason::user_shutdown);
  }

  /// Runs `task` in the supervisor's actor, and returns or throws what it does.
  template <class Task>
  auto call(Task task) {
    auto packaged = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    auto result = packaged->get_future();
    poster_for(handle)([packaged] { (*packaged)(); });
    return result.get();
  }

  runtime actors;
  notice_sink notice;
  bool is_shut_down = false;
  supervisor_actor handle;
  supervisor* self = nullptr;
  endpoint address;
  std::optional<http_server> metrics;
  std::string metrics_address;
};

supervisor_service::supervisor_service(const endpoint& listen, const cluster_settings& settings,
                                       notice_sink notice, const std::filesystem::path& state) {
  auto setup = read_setup(settings, std::move(notice), state);
  auto metrics_port = listen_for_metrics(settings.metrics);
  if (metrics_port)
    setup.settings.metrics = to_string(local_endpoint(metrics_port.get()));
  impl_ = std::make_unique<impl>(settings, setup);
  impl_->metrics_address = setup.settings.metrics;
  // Agents and workers come back to the port that they know.
  const endpoint where{listen.host, listen.port != 0 ? listen.port : setup.cluster.port};
  // In one task, or a worker that is quick to reconnect would pass for a stray.
  impl_->call([&] {
    impl_->address = impl_->actors.publish(impl_->handle, where);
    impl_->self->open(impl_->address);
  });
  constexpr size_t most_scrapers = 32;
  if (metrics_port)
    impl_->metrics.emplace(std::move(metrics_port), most_scrapers,
                           [own = impl_.get()](const http_request& request) {
                             return metrics_page(request, own->actors.system(), own->handle);
                           });
}

supervisor_service::~supervisor_service() {
  shut_down();
}

std::string supervisor_service::shut_down() {
  if (std::exchange(impl_->is_shut_down, true))
    return {};
  const auto jobs = impl_->call([this] { return impl_->self->close(); });
  caf::scoped_actor self(impl_->actors.system());
  for (const auto& [running, command] : jobs)
    self->send(running, command);
  std::string losses;
  for (auto left = jobs.size(); left > 0;)
    self->receive(
        [&](const job_answer& answer) {
          --left;
          if (const auto lost = unsaved_steps(answer.status); !lost.empty())
            losses +=
                fmt::format("{}job {}: {}", losses.empty() ? "" : "; ", answer.status.id, lost);
        },
        caf::after(shutdown_notice_interval) >>
            [&] { impl_->notice(fmt::format("waiting for jobs to be saved: {} to go", left)); });
  // Agents that were stopped together with this would take their workers' state for lost.
  const auto limit = std::chrono::steady_clock::now() + shutdown_notice_interval;
  while (std::chrono::steady_clock::now() < limit &&
         impl_->call([this] { return impl_->self->has_leaving_node(); }))
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return losses;
}

bool supervisor_service::close_if_unused(const std::optional<std::string>& ignored) {
  return impl_->call([&] { return impl_->self->close_if_unused(ignored); });
}

void supervisor_service::admit(unique_fd plain) {
  impl_->actors.admit(std::move(plain));
}

const endpoint& supervisor_service::address() const {
  return impl_->address;
}

const std::string& supervisor_service::metrics_address() const {
  return impl_->metrics_address;
}

} // namespace troupe
