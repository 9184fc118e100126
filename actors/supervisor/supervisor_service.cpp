#include "actors/services.hpp"

#include "actors/supervisor/supervisor.hpp"
#include "actors/wire/runtime.hpp"

#include <caf/scoped_actor.hpp>
#include <fmt/format.h>

#include <future>
#include <random>

namespace troupe {
namespace {

supervisor_setup read_setup(const cluster_settings& settings, notice_sink notice,
                            const std::filesystem::path& state) {
  std::random_device random;
  supervisor_setup setup{.settings = settings,
                         .notice = notice ? std::move(notice) : [](const std::string&) {},
                         .cluster = {.cluster = fmt::format("{:08x}{:08x}", random(), random())}};
  if (!state.empty()) {
    setup.state = std::make_shared<state_folder>(state);
    setup.cluster = setup.state->read_cluster().value_or(setup.cluster);
    setup.jobs = setup.state->read_jobs();
  }
  return setup;
}

} // namespace

struct supervisor_service::impl {
  impl(const cluster_settings& settings, const supervisor_setup& setup) : actors(settings, 2) {
    std::tie(handle, self) = spawn_local<supervisor>(actors.system(), setup);
  }

  impl(const impl&) = delete;
  impl& operator=(const impl&) = delete;
  ~impl() { caf::anon_send_exit(handle, caf::exit_reason::user_shutdown); }

  /// Runs `task` in the supervisor's actor, and returns or throws what it does.
  template <class Task>
  auto call(Task task) {
    auto packaged = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    auto result = packaged->get_future();
    poster_for(handle)([packaged] { (*packaged)(); });
    return result.get();
  }

  runtime actors;
  supervisor_actor handle;
  supervisor* self = nullptr;
  endpoint address;
};

supervisor_service::supervisor_service(const endpoint& listen, const cluster_settings& settings,
                                       notice_sink notice, const std::filesystem::path& state) {
  const auto setup = read_setup(settings, std::move(notice), state);
  impl_ = std::make_unique<impl>(settings, setup);
  // Agents and workers come back to the port that they know.
  const endpoint where{listen.host, listen.port != 0 ? listen.port : setup.cluster.port};
  // In one task, or a worker that is quick to reconnect would pass for a stray.
  impl_->call([&] {
    impl_->address = impl_->actors.publish(impl_->handle, where);
    impl_->self->open(impl_->address);
  });
}

supervisor_service::~supervisor_service() {
  const auto jobs = impl_->call([this] { return impl_->self->close(); });
  caf::scoped_actor self(impl_->actors.system());
  for (const auto& [running, command] : jobs)
    self->send(running, command);
  const auto deadline = std::chrono::steady_clock::now() + shutdown_patience;
  for (size_t answered = 0; answered < jobs.size(); ++answered) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() > 0)
      self->receive([](const job_answer&) {}, caf::after(left) >> [] {});
  }
}

const endpoint& supervisor_service::address() const {
  return impl_->address;
}

} // namespace troupe
