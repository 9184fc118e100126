#include "actors/script/runner_link.hpp"

#include "actors/wire/basic_actor.hpp"
#include "actors/wire/runtime.hpp"
#include "config/errors.hpp"

#include <caf/scoped_actor.hpp>

#include <condition_variable>

namespace troupe {

/// What the runner's threads share with its actor.
struct runner_post {
  template <class Message>
  void send(Message&& message) {
    caf::send_as(self, job, std::forward<Message>(message));
  }

  void flush() {
    if (unsent.bytes() == 0)
      return;
    send(script_output{unsent.take_all()});
    in_flight = true;
    room.notify_all();
  }

  std::mutex mutex;
  std::condition_variable room;
  std::function<void()> wake;
  runner_actor self;
  script_actor job;
  std::vector<runner_link::order> orders;
  output_store unsent{chunk_bytes};
  bool in_flight = false;
  bool waits_for_room = false;
};

namespace {

class runner_ear final : public basic_actor<runner_actor> {
public:
  runner_ear(caf::actor_config& config, std::shared_ptr<runner_post> post, std::string supervisor)
      : basic_actor(config), post_(std::move(post)), supervisor_(std::move(supervisor)) {}

  behavior_type make_behavior() override {
    monitor(post_->job);
    set_down_handler([this](const caf::down_msg&) {
      deliver(script_over{.reason = "lost the supervisor at " + supervisor_});
    });
    return {
        [](local_task& task) { task.run(); },
        [this](const ping&) { send(sender_as<script_actor>(), pong{}); },
        [this](const output_taken&) {
          const std::scoped_lock lock(post_->mutex);
          post_->in_flight = false;
          post_->flush();
        },
        [this](script_prepare& order) { deliver(std::move(order)); },
        [this](script_begin& order) { deliver(std::move(order)); },
        [this](const script_stop& order) { deliver(order); },
        [this](const script_signal& order) { deliver(order); },
        [this](script_remark& order) { deliver(std::move(order)); },
        [this](script_over& order) { deliver(std::move(order)); },
    };
  }

  void on_exit() override {
    const std::scoped_lock lock(post_->mutex);
    post_->unsent.take_all();
    post_->self = nullptr;
    post_->job = nullptr;
  }

private:
  void deliver(runner_link::order order) {
    const std::scoped_lock lock(post_->mutex);
    if (std::holds_alternative<script_over>(order)) {
      post_->waits_for_room = false;
      post_->room.notify_all();
    }
    post_->orders.push_back(std::move(order));
    post_->wake();
  }

  std::shared_ptr<runner_post> post_;
  std::string supervisor_;
};

} // namespace

struct runner_link::impl {
  impl(const endpoint& supervisor, const cluster_settings& settings)
      : address(to_string(supervisor)), actors(settings, 1), link(actors.connect(supervisor)) {}

  std::string address;
  runtime actors;
  contact link;
  std::shared_ptr<runner_post> post = std::make_shared<runner_post>();
};

runner_link::runner_link(const endpoint& supervisor, const cluster_settings& settings,
                         std::function<void()> wake)
    : impl_(std::make_unique<impl>(supervisor, settings)) {
  impl_->post->wake = std::move(wake);
}

runner_link::~runner_link() {
  const std::scoped_lock lock(impl_->post->mutex);
  if (impl_->post->self)
    caf::anon_send_exit(impl_->post->self, caf::exit_reason::user_shutdown);
}

const std::string& runner_link::local_address() const {
  return impl_->link.local_address;
}

void runner_link::join(job_id job, const runner_hello& hello) {
  caf::scoped_actor asker(impl_->actors.system());
  const auto& supervisor = impl_->link.supervisor;
  asker->monitor(supervisor);
  if (job != 0)
    asker->send(supervisor, job_query{job});
  else
    asker->send(supervisor, script_request{hello.terms});
  job_found found{.refused = {"lost the supervisor at " + impl_->address}};
  asker->receive([&](job_found& answer) { found = std::move(answer); }, [](const caf::down_msg&) {},
                 [](const caf::error&) {}, caf::after(std::chrono::seconds(30)) >> [] {});
  if (!found.refused.message.empty())
    throw std::runtime_error(found.refused.message);

  auto& post = *impl_->post;
  const std::scoped_lock lock(post.mutex);
  post.job = caf::actor_cast<script_actor>(found.handle);
  post.waits_for_room = job != 0;
  post.self = impl_->actors.system().spawn<runner_ear>(impl_->post, impl_->address);
  post.send(hello);
}

void runner_link::leave() {
  const std::scoped_lock lock(impl_->post->mutex);
  impl_->post->send(leaving{});
}

std::vector<runner_link::order> runner_link::take_orders() {
  const std::scoped_lock lock(impl_->post->mutex);
  return std::exchange(impl_->post->orders, {});
}

void runner_link::tell(const report& news) {
  const std::scoped_lock lock(impl_->post->mutex);
  impl_->post->flush();
  std::visit([&](const auto& message) { impl_->post->send(message); }, news);
}

void runner_link::print(output_chunk chunk) {
  auto& post = *impl_->post;
  std::unique_lock lock(post.mutex);
  post.room.wait(lock,
                 [&] { return !post.waits_for_room || post.unsent.bytes() < chunk_bytes / 4; });
  post.unsent.add(std::move(chunk));
  if (!post.in_flight)
    post.flush();
}

} // namespace troupe
