#include "actors/protocol/coordinator_client.hpp"

#include "actors/protocol/basic_actor.hpp"
#include "actors/protocol/runtime.hpp"

#include <caf/scoped_actor.hpp>

#include <map>
#include <mutex>

namespace troupe {
namespace {

class coordinator_client final : public coordinator_link {
public:
  explicit coordinator_client(endpoint supervisor) : supervisor_(std::move(supervisor)) {}

  void connect(runtime& actors) {
    if (const std::lock_guard lock(mutex_); coordinator_)
      return;
    const auto reached = actors.connect(supervisor_);
    caf::scoped_actor self(actors.system());
    self->request(reached.supervisor, std::chrono::seconds(10), coordinator_query{})
        .receive(
            [&](const coordinator_found& found) {
              const std::lock_guard lock(mutex_);
              local_address_ = reached.address_for_peers();
              coordinator_ = caf::actor_cast<coordinator_actor>(found.handle);
              own_ = actors.system().spawn<listening_actor>(this, found);
            },
            [this](const caf::error&) { throw lost(); });
  }

  std::string local_address() const override {
    const std::lock_guard lock(mutex_);
    return local_address_;
  }

  uint64_t listen(listener hear) override {
    const std::lock_guard lock(mutex_);
    if (!coordinator_)
      throw lost();
    listeners_[++last_ticket_] = std::move(hear);
    return last_ticket_;
  }

  void send(const to_coordinator& message) override {
    const std::lock_guard lock(mutex_);
    if (coordinator_)
      std::visit([this](const auto& each) { caf::send_as(own_, coordinator_, each); }, message);
  }

private:
  class listening_actor final : public basic_actor<world_client_actor> {
  public:
    listening_actor(caf::actor_config& config, coordinator_client* owner,
                    const coordinator_found& found)
        : basic_actor(config), owner_(*owner), timeout_(found.silence_ms),
          coordinator_(caf::actor_cast<coordinator_actor>(found.handle)) {}

    behavior_type make_behavior() override {
      monitor(coordinator_);
      set_down_handler([this](const caf::down_msg&) { give_up(); });
      send(coordinator_, pong{});
      watch();
      return handlers<world_key, world_fence, world_complete, world_departure>(
          [this](const auto& news) { owner_.tell(news, false); },
          [this](const ping&) {
            quiet_timeouts_ = 0;
            send(coordinator_, pong{});
          },
          [this](const world_seated& news) { owner_.tell(news, !news.refusal.empty()); },
          [this](const world_abort& news) { owner_.tell(news, true); });
    }

  private:
    /// A supervisor that is only suspended is given three times what it gives a member.
    void watch() {
      if (quiet_timeouts_++ > 3)
        return give_up();
      later(timeout_, [this] { watch(); });
    }

    void give_up() {
      owner_.orphan_all();
      quit(caf::exit_reason::user_shutdown);
    }

    coordinator_client& owner_;
    std::chrono::milliseconds timeout_;
    coordinator_actor coordinator_;
    int quiet_timeouts_ = 0;
  };

  gate_error lost() const {
    return {"the supervisor at " + to_string(supervisor_) + " is lost", false};
  }

  template <class Message>
  void tell(const Message& news, bool is_last) {
    std::unique_lock lock(mutex_);
    const auto found = listeners_.find(news.ticket);
    if (found == listeners_.end())
      return;
    const auto hear = found->second;
    if (is_last)
      listeners_.erase(found);
    lock.unlock();
    hear(news);
  }

  void orphan_all() {
    std::unique_lock lock(mutex_);
    coordinator_ = nullptr;
    const auto orphans = std::exchange(listeners_, {});
    lock.unlock();
    for (const auto& [ticket, hear] : orphans) {
      hear(world_fence{ticket, lost().what()});
      hear(world_abort{ticket, false});
    }
  }

  endpoint supervisor_;
  mutable std::mutex mutex_;
  std::string local_address_;
  coordinator_actor coordinator_; ///< None while it is lost.
  world_client_actor own_;
  std::map<uint64_t, listener> listeners_;
  uint64_t last_ticket_ = 0;
};

} // namespace

coordinator_link& coordinator_at(const endpoint& supervisor) {
  // Never destroyed, since worlds are left while the process exits.
  static auto& mutex = *new std::mutex;
  static auto& actors = *new runtime({}, 1);
  static auto& clients = *new std::map<std::string, coordinator_client>;
  const std::lock_guard lock(mutex);
  auto& client = clients.try_emplace(to_string(supervisor), supervisor).first->second;
  client.connect(actors);
  return client;
}

} // namespace troupe
