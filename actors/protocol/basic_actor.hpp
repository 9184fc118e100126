#pragma once

#include "actors/protocol/interfaces.hpp"

#include <caf/actor_cast.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>

#include <chrono>
#include <functional>

namespace troupe {

/// Has an actor run a task. Any thread may call it; once the actor has ended, it does nothing.
using poster = std::function<void(std::function<void()>)>;

template <class Handle>
poster poster_for(const Handle& actor) {
  return [weak = actor.address()](std::function<void()> task) {
    if (auto alive = caf::actor_cast<takes<local_task>>(weak))
      caf::anon_send(alive, local_task{std::move(task)});
  };
}

/// Prints an exception that escaped an actor and aborts: such a process must not linger half dead.
[[noreturn]] void crash(const std::exception_ptr& escaped);

/// What all our actors have in common.
template <class Handle>
class basic_actor : public with_tasks<Handle>::base {
public:
  explicit basic_actor(caf::actor_config& config) : with_tasks<Handle>::base(config) {
    this->set_error_handler([](caf::error&) {});
    this->set_exception_handler([](std::exception_ptr& escaped) -> caf::error { crash(escaped); });
  }

protected:
  /// A behavior that runs tasks, gives each of `Messages` to `take`, and has the `other` handlers.
  template <class... Messages>
  static auto handlers(auto take, auto... other) {
    return typename with_tasks<Handle>::behavior_type{
        [](local_task& task) { task.run(); },
        [take](Messages& message) { take(std::move(message)); }..., other...};
  }

  poster own_poster() { return poster_for(caf::actor_cast<Handle>(this)); }

  void later(std::chrono::milliseconds delay, std::function<void()> task) {
    this->delayed_send(caf::actor_cast<takes<local_task>>(this), delay,
                       local_task{std::move(task)});
  }

  template <class Other>
  Other sender_as() {
    return caf::actor_cast<Other>(this->current_sender());
  }
};

/// Spawns an actor and returns it as its own class too, for tasks that are posted to it.
template <class Actor, caf::spawn_options Options = caf::no_spawn_options, class... Arguments>
auto spawn_local(caf::actor_system& system, Arguments&&... arguments) {
  auto handle = system.spawn<Actor, Options>(std::forward<Arguments>(arguments)...);
  auto* self = static_cast<Actor*>(caf::actor_cast<caf::abstract_actor*>(handle));
  return std::pair(std::move(handle), self);
}

} // namespace troupe
