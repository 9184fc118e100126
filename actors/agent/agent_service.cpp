#include "actors/services.hpp"

#include "actors/agent/agent.hpp"
#include "actors/wire/uplink.hpp"

#include <future>

namespace troupe {

struct agent_service::impl {
  explicit impl(const cluster_settings& settings) : actors(settings, 1) {}

  runtime actors;
  agent_actor handle;
  agent* self = nullptr;
  bool is_shut_down = false;
  std::optional<uplink> link;
};

agent_service::agent_service(const endpoint& supervisor, const agent_options& options,
                             const cluster_settings& settings, callbacks tell)
    : impl_(std::make_unique<impl>(settings)) {
  for (auto* callback : {&tell.notice, &tell.joined, &tell.refused})
    if (!*callback)
      *callback = [](const std::string&) {};
  const agent_setup setup{supervisor, node_setup(options, tell.notice), options.name.empty(), tell};
  std::tie(impl_->handle, impl_->self) = spawn_local<agent>(impl_->actors.system(), setup);

  const auto post = poster_for(impl_->handle);
  auto* self = impl_->self;
  const auto connected = [=](const contact& link) { post([=] { self->connected(link); }); };
  const auto waiting = [=](const std::string& why) {
    post([=] { self->disconnected(); });
    tell.notice(why + " (trying again)");
  };
  impl_->link.emplace(impl_->actors, supervisor,
                      uplink::callbacks{connected, waiting, tell.refused});
}

agent_service::~agent_service() {
  shut_down();
  caf::anon_send_exit(impl_->handle, caf::exit_reason::user_shutdown);
}

std::string agent_service::shut_down() {
  if (std::exchange(impl_->is_shut_down, true))
    return {};
  const auto left = std::make_shared<std::promise<std::string>>();
  auto losses = left->get_future();
  const auto post = poster_for(impl_->handle);
  auto* self = impl_->self;
  post([=] { self->leave([left](const std::string& lost) { left->set_value(lost); }); });
  while (losses.wait_for(shutdown_notice_interval) == std::future_status::timeout)
    post([self] { self->tell_of_departure(); });
  return losses.get();
}

} // namespace troupe
