#include "actors/client/client.hpp"

#include "actors/client/group_listener.hpp"
#include "actors/protocol/runtime.hpp"
#include "base/errors.hpp"
#include "base/host_probe.hpp"
#include "base/text.hpp"

#include <caf/logger.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <fmt/format.h>

#include <mutex>
#include <thread>
#include <unistd.h>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds answer_timeout = 30s;

/// For one job among those of a cluster, which its disk may hold up.
constexpr std::chrono::milliseconds job_patience = 3s;

/// For a command that waits for workers. Their own deadlines end it long before.
constexpr std::chrono::milliseconds work_timeout = 24h;

class connection_lost : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

void throw_if(const refusal& refused) {
  if (refused.bad_input)
    throw input_error(refused.message);
  if (!refused.message.empty())
    throw std::runtime_error(refused.message);
}

/// CAF ties a thread to the last system that it used, and that system cannot end on another thread
/// until the tie is undone. This undoes it at the end of a call.
struct thread_tie {
  ~thread_tie() { caf::logger::set_current_actor_system(nullptr); }
};

/// The actor of one call. It monitors the receiver, since a request would not notice that that has
/// died. On `stop` it gets a `close_atom`.
struct caller : thread_tie {
  template <class Handle, class Request>
  caller(runtime& actors, const Handle& to, const Request& request, const std::stop_token& stop)
      : self(actors.system()),
        wake(stop, [handle = caf::actor(self)] { caf::anon_send(handle, caf::close_atom_v); }) {
    self->monitor(to);
    self->send(to, request);
  }

  caf::scoped_actor self;
  std::stop_callback<std::function<void()>> wake;
};

} // namespace

struct client::impl {
  impl(const endpoint& supervisor, const cluster_settings& settings)
      : address(supervisor), actors(settings, 1), link(connect()) {}

  contact connect() {
    const thread_tie tie;
    return actors.connect(address);
  }

  contact current() {
    const std::scoped_lock lock(mutex);
    return link;
  }

  void reconnect() {
    auto again = connect();
    const std::scoped_lock lock(mutex);
    if (again.welcome.cluster != link.welcome.cluster)
      throw std::runtime_error(
          fmt::format("the supervisor at {} was restarted without its jobs", to_string(address)));
    link = std::move(again);
  }

  [[noreturn]] void lost() const {
    throw connection_lost("lost the supervisor at " + to_string(address));
  }

  template <class Reply, class Handle, class Request>
  Reply ask(const Handle& receiver, const Request& request,
            std::chrono::milliseconds timeout = answer_timeout, const std::stop_token& stop = {}) {
    Reply reply;
    caller(actors, receiver, request, stop)
        .self->receive([&](Reply& answer) { reply = std::move(answer); },
                       [&](const caf::down_msg&) { lost(); }, [&](const caf::error&) { lost(); },
                       [](caf::close_atom) { throw call_stopped(); },
                       caf::after(timeout) >>
                           [&] {
                             throw connection_lost(
                                 fmt::format("the supervisor at {} gave no answer in {}",
                                             to_string(address), format_duration(timeout)));
                           });
    return reply;
  }

  /// For a question that can be asked twice: it outlives a restart since the last call.
  template <class Reply, class Request>
  Reply inquire(const Request& request, const std::stop_token& stop = {}) {
    try {
      return ask<Reply>(current().supervisor, request, answer_timeout, stop);
    } catch (const connection_lost&) {
      if (!current().welcome.durable)
        throw;
      reconnect();
      return ask<Reply>(current().supervisor, request, answer_timeout, stop);
    }
  }

  template <class Request>
  job_found open(const Request& request, std::chrono::milliseconds timeout = answer_timeout) {
    auto found = ask<job_found>(current().supervisor, request, timeout);
    throw_if(found.refused);
    return found;
  }

  job_actor find(job_id job, const std::stop_token& stop = {}) {
    const auto found = inquire<job_found>(job_query{job}, stop);
    throw_if(found.refused);
    return caf::actor_cast<job_actor>(found.handle);
  }

  job_answer command(job_id job, const job_command& what,
                     std::chrono::milliseconds timeout = answer_timeout,
                     const std::stop_token& stop = {}) {
    auto answer = ask<job_answer>(find(job, stop), what, timeout, stop);
    throw_if(answer.refused);
    return answer;
  }

  /// Follows until the end, `stop` or the loss of the connection.
  std::optional<job_status> listen(job_id job, int64_t& last_event, const job_observer& observer,
                                   const std::stop_token& stop) {
    caller call(actors, find(job, stop), follow_job{last_event}, stop);
    std::optional<job_status> end;
    while (!end && !stop.stop_requested())
      call.self->receive(
          [&](const job_event& event) {
            last_event = event.number;
            if (observer.on_event)
              observer.on_event(event.json);
          },
          [&](const job_progress& progress) {
            if (observer.on_progress)
              observer.on_progress(progress);
          },
          [&](job_answer& answer) { end = std::move(answer.status); }, [](caf::close_atom) {},
          [&](const caf::down_msg&) { lost(); });
    return end;
  }

  endpoint address;
  runtime actors;
  std::mutex mutex;
  contact link;
};

client::client(const endpoint& supervisor, const cluster_settings& settings)
    : impl_(std::make_unique<impl>(supervisor, settings)) {}

client::~client() = default;

job_id client::submit(const setting_list& settings, const std::filesystem::path& out,
                      bool new_folder, bool resume, const python_program& python) {
  // The supervisor opens a store first, which may take all of that one's retries.
  const auto timeout = find_setting(settings, "job.checkpoints") != nullptr ? 5min : answer_timeout;
  return impl_->open(submission{settings, out, new_folder, resume, python}, timeout).job;
}

job_id client::launch(const script_terms& terms, const script_launch& launch, int gpus) {
  return impl_->open(script_request{terms, launch, gpus}).job;
}

job_status client::launch_and_attend(const script_terms& terms, const script_launch& launch,
                                     int gpus, const std::function<void(job_id)>& accepted,
                                     const output_sink& print) {
  const thread_tie tie;
  caf::scoped_actor self(impl_->actors.system());
  self->monitor(impl_->current().supervisor);
  const auto found = impl_->open(
      script_request{terms, launch, gpus, caf::actor_cast<caf::strong_actor_ptr>(self)});
  accepted(found.job);
  std::optional<job_status> end;
  while (!end)
    self->receive(
        [&](const logs_found& logs) {
          std::ranges::for_each(logs.chunks, std::cref(print));
          self->send(caf::actor_cast<job_actor>(found.handle), logs_taken{});
        },
        [&](job_answer& answer) { end = std::move(answer.status); },
        [&](const caf::down_msg&) { impl_->lost(); });
  return *end;
}

void client::signal(job_id job, const script_signal& signal) {
  caf::anon_send(caf::actor_cast<script_actor>(impl_->find(job)), signal);
}

void client::read_logs(job_id job, int rank, bool follow, const output_sink& print,
                       const std::stop_token& stop) {
  const auto handle = impl_->find(job);
  caller call(impl_->actors, handle, troupe::read_logs{rank, follow}, stop);
  for (bool last = false; !last && !stop.stop_requested();)
    call.self->receive(
        [&](const logs_found& logs) {
          std::ranges::for_each(logs.chunks, std::cref(print));
          last = logs.last;
          call.self->send(handle, logs_taken{});
        },
        [](caf::close_atom) {}, [&](const caf::down_msg&) { impl_->lost(); });
}

cluster_status client::status(const std::stop_token& stop) {
  auto found = impl_->inquire<cluster_found>(cluster_query{}, stop);
  cluster_status result{to_string(impl_->address),
                        std::move(found.nodes),
                        {},
                        std::move(found.groups),
                        found.metrics};
  for (const auto& [id, job] : found.jobs) {
    try {
      result.jobs.push_back(
          impl_->ask<job_answer>(caf::actor_cast<job_actor>(job), job_command{}, job_patience, stop)
              .status);
    } catch (const connection_lost&) {
      impl_->inquire<job_found>(job_query{id}, stop); // It throws if the supervisor is to blame.
      result.jobs.push_back({.id = id,
                             .state = job_state::paused,
                             .reason = "it gives no answer; the disk of its --out may hang"});
    }
  }
  return result;
}

job_status client::status(job_id job, const std::stop_token& stop) {
  return impl_->command(job, {}, answer_timeout, stop).status;
}

std::vector<job_id> client::running_jobs(const std::stop_token& stop) {
  return impl_->inquire<cluster_found>(cluster_query{}, stop).running;
}

node_findings client::check_node(const node_checkup& order, const std::stop_token& stop) {
  // The supervisor gives up on the node before this.
  return impl_->ask<node_findings>(impl_->current().supervisor, order, 2min, stop);
}

bool client::shares_state_with(const client& other) const {
  const auto own = impl_->current().welcome;
  return own.durable && own.cluster == other.impl_->current().welcome.cluster;
}

void client::scale(job_id job, int workers) {
  impl_->command(job, {job_command::kind::scale, workers});
}

void client::drain(job_id job, int rank) {
  impl_->command(job, {job_command::kind::drain, rank});
}

void client::replace(job_id job, int rank, bool anyway) {
  using kind = job_command::kind;
  impl_->command(job, {anyway ? kind::replace_anyway : kind::replace, rank});
}

std::filesystem::path client::checkpoint(job_id job) {
  return impl_->command(job, {job_command::kind::checkpoint}, work_timeout).path;
}

job_status client::cancel(job_id job, bool checkpoint_first) {
  const auto what =
      checkpoint_first ? job_command::kind::checkpoint_and_cancel : job_command::kind::cancel;
  return impl_->command(job, {what}, work_timeout).status;
}

std::optional<job_status> client::follow(job_id job, bool replay, const job_observer& observer,
                                         const std::stop_token& stop) {
  int64_t last_event = replay ? 0 : -1;
  bool told = false;
  while (!stop.stop_requested()) {
    const auto before = last_event;
    try {
      return impl_->listen(job, last_event, observer, stop);
    } catch (const connection_lost& error) {
      if (!impl_->current().welcome.durable)
        throw;
      told = told && before == last_event;
      if (!std::exchange(told, true) && observer.on_detached)
        observer.on_detached(error.what());
    } catch (const call_stopped&) {
      break;
    } catch (const gate_error&) {
      std::this_thread::sleep_for(200ms);
    }
  }
  return {};
}

std::unique_ptr<reservation> client::book(const demand& needs, const layout& how,
                                          reservation_callbacks tell) {
  impl_->inquire<greeting_reply>(greeting{}); // It reconnects after a restart.
  const auto supervisor = impl_->current().supervisor;
  const auto driver = fmt::format("pid {} on {}", ::getpid(), host_name());
  return reserve(impl_->actors.system(), supervisor, std::move(tell), [&](const auto& listener) {
    return impl_->open(group_request{needs, how, driver, listener}).job;
  });
}

} // namespace troupe
