#include "actors/client/group_listener.hpp"

#include "actors/protocol/basic_actor.hpp"

#include <mutex>

namespace troupe {
namespace {

struct audience {
  template <class Callback, class... Arguments>
  void tell(Callback reservation_callbacks::* which, const Arguments&... arguments) {
    const std::scoped_lock lock(mutex);
    if (listener.*which)
      (listener.*which)(arguments...);
  }

  std::mutex mutex;
  reservation_callbacks listener;
};

class group_listener final : public basic_actor<driver_actor> {
public:
  group_listener(caf::actor_config& config, supervisor_actor supervisor,
                 std::shared_ptr<audience> to)
      : basic_actor(config), supervisor_(std::move(supervisor)), to_(std::move(to)) {}

  behavior_type make_behavior() override {
    using listener = reservation_callbacks;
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

class listened_reservation final : public reservation {
public:
  ~listened_reservation() override {
    caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
    const std::scoped_lock lock(to->mutex);
    to->listener = {};
  }

  job_id id() const override { return group; }
  void change(int64_t request, const std::vector<worker_id>& release, int add) override {
    caf::anon_send(supervisor, group_change{group, request, release, add});
  }
  void end(int64_t request) override {
    caf::anon_send(supervisor, group_change{.group = group, .request = request, .last = true});
  }
  void ranked(const std::vector<seat>& seats) override {
    caf::anon_send(supervisor, group_ranked{group, seats});
  }

  supervisor_actor supervisor;
  std::shared_ptr<audience> to = std::make_shared<audience>();
  driver_actor actor;
  job_id group = 0;
};

} // namespace

std::unique_ptr<reservation> reserve(caf::actor_system& system, const supervisor_actor& supervisor,
                                     reservation_callbacks tell, const group_opener& open) {
  auto made = std::make_unique<listened_reservation>();
  made->supervisor = supervisor;
  made->to->listener = std::move(tell);
  made->actor = system.spawn<group_listener>(supervisor, made->to);
  made->group = open(caf::actor_cast<caf::strong_actor_ptr>(made->actor));
  return made;
}

} // namespace troupe
