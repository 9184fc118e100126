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
  const auto left = std::make_shared<std::promise<void>>();
  const auto drained = left->get_future();
  poster_for(impl_->handle)(
      [left, self = impl_->self] { self->leave([left] { left->set_value(); }); });
  drained.wait_for(shutdown_patience);
  caf::anon_send_exit(impl_->handle, caf::exit_reason::user_shutdown);
}

} // namespace troupe
