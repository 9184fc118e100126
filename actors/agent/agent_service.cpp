#include "actors/services.hpp"

#include "actors/agent/agent.hpp"
#include "actors/protocol/uplink.hpp"

#include <future>

namespace troupe {

struct agent_service::impl {
  explicit impl(const cluster_settings& settings) : actors(settings, 1) {}

  void note(bool is_joined, std::optional<std::string> why_not) {
    const std::lock_guard lock(mutex);
    joined = joined || is_joined;
    refusal = std::move(why_not);
    changed.notify_all();
  }

  std::string shut_down() {
    if (std::exchange(is_shut_down, true))
      return {};
    const auto left = std::make_shared<std::promise<std::string>>();
    auto losses = left->get_future();
    const auto post = poster_for(handle);
    post([=, this] { self->leave([left](const std::string& lost) { left->set_value(lost); }); });
    while (losses.wait_for(shutdown_notice_interval) == std::future_status::timeout)
      post([this] { self->tell_of_departure(); });
    return losses.get();
  }

  std::mutex mutex;
  std::condition_variable_any changed;
  bool joined = false;
  std::optional<std::string> refusal;
  agent* self = nullptr;
  runtime actors;
  agent_actor handle;
  bool is_shut_down = false;
  std::optional<uplink> link;
};

agent_service::agent_service(const endpoint& supervisor, const agent_options& options,
                             const cluster_settings& settings, const notice_sink& notice,
                             const notice_sink& joined, bool tells_of_lost_supervisor)
    : impl_(std::make_unique<impl>(settings)) {
  raise_file_limit();
  auto* own = impl_.get();
  const auto on_joined = [=](const std::string& name) {
    if (joined)
      joined(name);
    own->note(true, {});
  };
  const auto refused = [=](const std::string& why) { own->note(false, why); };
  const agent_setup setup{
      supervisor, node_setup(options, notice), options.name.empty(), {notice, on_joined, refused}};
  std::tie(own->handle, own->self) = spawn_local<agent>(own->actors.system(), setup);

  const auto post = poster_for(own->handle);
  const auto connected = [=](const contact& link) { post([=] { own->self->connected(link); }); };
  const auto waiting = [=](const std::string& why, bool lost) {
    post([=] { own->self->disconnected(); });
    if (!lost || tells_of_lost_supervisor)
      notice(why + " (trying again)");
  };
  own->link.emplace(own->actors, supervisor, uplink::callbacks{connected, waiting, refused});
}

agent_service::~agent_service() {
  impl_->shut_down();
  caf::anon_send_exit(impl_->handle, caf::exit_reason::user_shutdown);
}

void agent_service::wait_until_joined(const std::stop_token& stop) {
  auto& own = *impl_;
  std::unique_lock lock(own.mutex);
  own.changed.wait_for(lock, stop, std::chrono::minutes(1),
                       [&] { return own.joined || own.refusal; });
  if (!own.joined && !stop.stop_requested())
    throw std::runtime_error(
        own.refusal.value_or("this host's agent did not join within a minute"));
}

std::string agent_service::serve_until(const std::stop_token& stop) {
  if (std::unique_lock lock(impl_->mutex);
      impl_->changed.wait(lock, stop, [this] { return impl_->refusal.has_value(); }))
    throw std::runtime_error(*impl_->refusal);
  return impl_->shut_down();
}

} // namespace troupe
