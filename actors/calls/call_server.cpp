#include "actors/calls/call_server.hpp"

#include "actors/calls/call_runner.hpp"
#include "model/report/scalar_buffer.hpp"
#include "net/gate.hpp"

#include <c10/util/StringUtil.h>

#include <thread>
#include <unistd.h>

namespace troupe {
namespace {

/// Takes the driver's frames on a thread that never blocks, so that it hears a cancel
/// whatever the compute thread is doing.
class call_server {
public:
  call_server(const worker_identity& identity, compute_thread& compute)
      : address_(identity.address), compute_(compute), runner_(compute, reports_),
        gate_(load_cluster_key(troupe_home()), gate::when_behind::push_back) {}

  uint16_t listen() {
    const auto admit = [this](unique_fd plain) {
      loop_.after({}, [this, held = std::make_shared<unique_fd>(std::move(plain))] {
        gate_.stop_listening();
        if (driver_)
          return;
        driver_ = loop_.attach(
            std::move(*held), [this](frame given) { on(std::move(given)); }, [] { ::_exit(1); });
        reports_.connect(driver_);
        scalar_buffer::of_this_process().divert(
            [this](const std::string& name, double value) { reports_.post({{name, value}}); });
      });
    };
    return gate_.listen({address_, 0}, admit).port;
  }

private:
  void on(frame given) {
    const auto kind = static_cast<signal_kind>(given.kind);
    if (kind == signal_kind::form) {
      world_ = std::make_shared<process_group_member>(unpacked<world_order>(given.bytes), driver_);
      watch(world_);
    }
    if (kind < signal_kind::cancel)
      return queue(std::move(given));
    if (kind == signal_kind::cancel)
      return cancel(given.id);
    if (kind >= signal_kind::checkpoint)
      return reports_.on_reply(std::move(given));
    if (kind == signal_kind::late_call) {
      auto outcome = not_started(given.bytes);
      return send_signal(*driver_, outcome.kind, given.id, std::move(outcome.bytes));
    }
    if (kind == signal_kind::end_graph) {
      if (const auto found = graphs_.extract(given.id))
        found.mapped()->end(given.bytes);
      return;
    }
    if (world_ && world_->number() == given.id)
      std::exchange(world_, nullptr)->give_up(given.bytes);
  }

  void watch(const std::weak_ptr<process_group_member>& weak) {
    const auto world = weak.lock();
    if (const auto delay = world ? world->watch() : std::nullopt)
      loop_.after(*delay, [this, weak] { watch(weak); });
  }

  void queue(frame given) {
    if (given.id != 0) {
      const std::scoped_lock lock(mutex_);
      unanswered_[given.id] = {};
    }
    const auto part = graph_for(given);
    compute_.enqueue([this, work = std::make_shared<frame>(std::move(given)), part,
                      joining = part ? nullptr : world_] { run(*work, joining, part.get()); });
  }

  /// None unless `given` is work for a graph.
  std::shared_ptr<graph_part> graph_for(const frame& given) {
    const auto kind = static_cast<signal_kind>(given.kind);
    if (kind == signal_kind::compile) {
      const auto part = std::make_shared<graph_part>(unpacked<graph_program>(given.bytes));
      return graphs_[part->program().graph] = part;
    }
    return kind == signal_kind::execute ? graphs_.at(read_execution(given.bytes).first) : nullptr;
  }

  /// On the compute thread.
  void run(const frame& work, const std::shared_ptr<process_group_member>& joining,
           graph_part* part) {
    if (work.id == 0) {
      runner_.run(work, joining, {});
      return;
    }
    std::unique_lock lock(mutex_);
    if (!unanswered_.contains(work.id)) {
      lock.unlock();
      // It was cancelled while it was queued, but the graph's other workers may wait for it.
      if (std::stop_source cancelled; part != nullptr && cancelled.request_stop())
        runner_.run(work, *part, cancelled.get_token());
      return;
    }
    running_ = work.id;
    running_in_ = joining;
    const auto stop = unanswered_.at(work.id).get_token();
    lock.unlock();
    reports_.begin_call(work.id);
    auto outcome =
        part != nullptr ? runner_.run(work, *part, stop) : runner_.run(work, joining, stop);
    lock.lock();
    unanswered_.erase(work.id);
    running_in_.reset();
    if (std::exchange(cancelled_, false))
      outcome = {signal_kind::cancelled};
    send_signal(*driver_, outcome.kind, work.id, std::move(outcome.bytes));
  }

  void cancel(uint64_t call) {
    std::unique_lock lock(mutex_);
    if (!unanswered_.contains(call))
      return;
    if (call != running_) {
      unanswered_.erase(call);
      return send_signal(*driver_, signal_kind::cancelled, call);
    }
    send_signal(*driver_, signal_kind::running, call);
    if (std::exchange(cancelled_, true))
      return;
    if (running_in_)
      running_in_->give_up(c10::str("a call was cancelled in rank ", running_in_->rank()));
    // The user's stop callbacks run here, and may block.
    std::thread([stop = unanswered_.at(call)]() mutable { stop.request_stop(); }).detach();
  }

  std::string address_;
  compute_thread& compute_;
  report_line reports_;
  call_runner runner_;
  frame_loop loop_;
  gate gate_;
  std::shared_ptr<frame_link> driver_;
  std::shared_ptr<process_group_member> world_; ///< The latest, until the driver ends it.
  std::map<uint64_t, std::shared_ptr<graph_part>> graphs_;

  std::mutex mutex_;
  std::map<uint64_t, std::stop_source> unanswered_;
  uint64_t running_ = 0;
  std::shared_ptr<process_group_member> running_in_;
  bool cancelled_ = false;
};

} // namespace

uint16_t serve_calls(const worker_identity& identity, compute_thread& compute) {
  // Never destroyed, since a call may end the process with `exit` while the threads run.
  static auto* const server = new call_server(identity, compute);
  return server->listen();
}

} // namespace troupe
