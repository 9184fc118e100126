#include "actors/script/runner_link.hpp"

#include "actors/protocol/basic_actor.hpp"
#include "actors/protocol/runtime.hpp"
#include "base/sleep.hpp"
#include "base/text.hpp"
#include "net/tcp.hpp"

#include <caf/scoped_actor.hpp>

#include <condition_variable>
#include <thread>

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

  void deliver(runner_link::order order) {
    const std::scoped_lock lock(mutex);
    if (const auto* prepare = std::get_if<script_prepare>(&order)) {
      silence_ms = prepare->silence_ms;
      port_is_lent = prepare->is_full;
    }
    if (std::holds_alternative<script_over>(order)) {
      waits_for_room = false;
      room.notify_all();
    }
    orders.push_back(std::move(order));
    wake();
  }

  std::atomic<bool> heard = false;
  std::atomic<int64_t> silence_ms = 0;
  std::atomic<bool> port_is_lent = false; ///< The supervisor's, to a script that may not listen.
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

class runner_listener final : public basic_actor<runner_actor> {
public:
  runner_listener(caf::actor_config& config, std::shared_ptr<runner_post> post,
                  std::string supervisor)
      : basic_actor(config), post_(std::move(post)), supervisor_(std::move(supervisor)) {}

  behavior_type make_behavior() override {
    monitor(post_->job);
    set_down_handler([this](const caf::down_msg&) {
      deliver(script_over{.reason = "lost the supervisor at " + supervisor_});
    });
    return handlers<script_prepare, script_begin, script_stop, script_signal, script_remark,
                    job_event, script_over>([this](auto message) { deliver(std::move(message)); },
                                            [this](const ping&) {
                                              post_->heard = true;
                                              send(sender_as<script_actor>(), pong{});
                                            },
                                            [this](const output_taken&) {
                                              const std::scoped_lock lock(post_->mutex);
                                              post_->in_flight = false;
                                              post_->flush();
                                            });
  }

  void on_exit() override {
    const std::scoped_lock lock(post_->mutex);
    post_->unsent.take_all();
    post_->self = nullptr;
    post_->job = nullptr;
  }

private:
  void deliver(runner_link::order order) { post_->deliver(std::move(order)); }

  std::shared_ptr<runner_post> post_;
  std::string supervisor_;
};

/// A firewall may refuse a connection too, so that counts only where it is expected.
bool is_reachable(const endpoint& where, std::chrono::steady_clock::time_point deadline,
                  bool may_refuse) {
  const int error = tcp_probe(where, deadline);
  return error == 0 || (may_refuse && error == ECONNREFUSED);
}

/// A runner that is cut off must end its workers when the job gives their ranks to others. A
/// supervisor that is merely stopped gives up nobody, and its kernel still answers.
void watch_for_cut(const std::stop_token& stop, runner_post& post, const endpoint& supervisor) {
  constexpr std::chrono::milliseconds tick{500};
  // Ticks are counted, since this process may have been stopped too.
  for (int64_t quiet_ms = 0; !stop.stop_requested();) {
    const auto next = std::chrono::steady_clock::now() + tick;
    const int64_t limit = post.silence_ms;
    quiet_ms += tick.count();
    if (post.heard.exchange(false) || limit == 0 ||
        (quiet_ms > limit / 2 && is_reachable(supervisor, next, post.port_is_lent)))
      quiet_ms = 0;
    if (quiet_ms >= limit && limit != 0)
      return post.deliver(script_over{
          .reason = "this node has been cut off from the supervisor at " + to_string(supervisor) +
                    " for " + format_duration(std::chrono::milliseconds(limit)),
          .is_given_up = true});
    sleep_unless_stopped(stop, next - std::chrono::steady_clock::now());
  }
}

} // namespace

struct runner_link::impl {
  impl(const endpoint& supervisor, const cluster_settings& settings)
      : address(to_string(supervisor)), actors(settings, 1), link(actors.connect(supervisor)),
        watcher(watch_for_cut, std::ref(*post), supervisor) {}

  std::string address;
  runtime actors;
  contact link;
  std::shared_ptr<runner_post> post = std::make_shared<runner_post>();
  std::jthread watcher;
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
    throw gate_error(found.refused.message, false);

  auto& post = *impl_->post;
  const std::scoped_lock lock(post.mutex);
  post.job = caf::actor_cast<script_actor>(found.handle);
  post.waits_for_room = job != 0;
  post.self = impl_->actors.system().spawn<runner_listener>(impl_->post, impl_->address);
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
