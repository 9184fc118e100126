#include "actors/protocol/uplink.hpp"

#include "base/errors.hpp"

#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>

namespace troupe {
namespace {

using namespace std::chrono_literals;

void keep_connected(const std::stop_token& stop, runtime& actors, const endpoint& supervisor,
                    const uplink::callbacks& tell) {
  caf::scoped_actor self(actors.system());
  const std::stop_callback wake(
      stop, [handle = caf::actor(self)] { caf::anon_send(handle, caf::close_atom_v); });
  auto pause = 20ms;
  bool told = false;
  while (!stop.stop_requested()) {
    try {
      const auto link = actors.connect(supervisor);
      self->monitor(link.supervisor);
      tell.connected(link);
      self->receive([](caf::close_atom) {},
                    [&](const caf::down_msg&) {
                      tell.waiting("lost the supervisor at " + to_string(supervisor), true);
                    });
      pause = 20ms;
      told = true;
    } catch (const input_error& error) {
      return tell.refused(error.what());
    } catch (const std::runtime_error& error) {
      if (!std::exchange(told, true))
        tell.waiting(error.what(), false);
    }
    if (!stop.stop_requested())
      self->receive([](caf::close_atom) {}, caf::after(pause) >> [] {});
    pause = std::min<std::chrono::milliseconds>(pause * 2, 500ms);
  }
}

} // namespace

uplink::uplink(runtime& actors, const endpoint& supervisor, callbacks tell)
    : thread_(keep_connected, std::ref(actors), supervisor, std::move(tell)) {}

} // namespace troupe
