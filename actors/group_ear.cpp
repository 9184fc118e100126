#include "actors/group_ear.hpp"

#include "actors/wire/basic_actor.hpp"

#include <mutex>

namespace troupe {

struct group_ear::audience {
  template <class Callback, class... Arguments>
  void tell(Callback booking_listener::* which, const Arguments&... arguments) {
    const std::scoped_lock lock(mutex);
    if (listener.*which)
      (listener.*which)(arguments...);
  }

  std::mutex mutex;
  booking_listener listener;
};

class group_ear::actor final : public basic_actor<driver_actor> {
public:
  actor(caf::actor_config& config, supervisor_actor supervisor, std::shared_ptr<audience> to)
      : basic_actor(config), supervisor_(std::move(supervisor)), to_(std::move(to)) {}

  behavior_type make_behavior() override {
    using listener = booking_listener;
    monitor(supervisor_);
    set_down_handler([this](const caf::down_msg&) { to_->tell(&listener::supervisor_lost); });
    return {
        [](local_task& task) { task.run(); },
        [this](const group_changed& news) {
          to_->tell(&listener::changed, news.request, news.granted);
        },
        [this](const workers_lacking& news) { to_->tell(&listener::lacking, news.reason); },
        [this](const worker_online& news) {
          to_->tell(&listener::online, news.worker, news.pid, news.port);
        },
        [this](const worker_news& news) { to_->tell(&listener::gone, news.worker, news.detail); },
        [this](const worker_output& news) {
          to_->tell(&listener::output, news.worker, news.text);
          send(supervisor_, output_taken{news.worker});
        },
    };
  }

  void on_exit() override { supervisor_ = nullptr; }

private:
  supervisor_actor supervisor_;
  std::shared_ptr<audience> to_;
};

group_ear::group_ear(caf::actor_system& system, const supervisor_actor& supervisor,
                     booking_listener tell)
    : supervisor_(supervisor), audience_(std::make_shared<audience>()) {
  audience_->listener = std::move(tell);
  actor_ = system.spawn<actor>(supervisor, audience_);
}

group_ear::~group_ear() {
  caf::anon_send_exit(actor_, caf::exit_reason::user_shutdown);
  const std::scoped_lock lock(audience_->mutex);
  audience_->listener = {};
}

caf::strong_actor_ptr group_ear::handle() const {
  return caf::actor_cast<caf::strong_actor_ptr>(actor_);
}

void group_ear::change(int64_t request, const std::vector<worker_id>& release, int add) {
  caf::anon_send(supervisor_, group_change{group_, request, release, add});
}

void group_ear::end(int64_t request) {
  caf::anon_send(supervisor_, group_change{.group = group_, .request = request, .last = true});
}

void group_ear::ranked(const std::vector<seat>& seats) {
  caf::anon_send(supervisor_, group_ranked{group_, seats});
}

} // namespace troupe
