#include "actors/worker/worker.hpp"

#include "actors/shelf/shelved_pieces.hpp"
#include "actors/worker/program_id.hpp"
#include "base/errors.hpp"
#include "base/host_probe.hpp"
#include "base/memory.hpp"

#include <filesystem>
#include <thread>
#include <unistd.h>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr auto report_interval = 50ms;
constexpr auto least_vitals_interval = 900ms;
constexpr auto model_retry_delay = 2s;

} // namespace

void exit_worker(const std::string& why, int status) {
  // Not through stdio, whose lock a stuck compute thread may hold.
  const auto line = why + "\n";
  [[maybe_unused]] const auto ignored = ::write(STDERR_FILENO, line.data(), line.size());
  ::_exit(status);
}

worker::worker(caf::actor_config& config, const worker_identity& identity, compute* user_side,
               const std::atomic<bool>* asked_to_leave)
    : basic_actor(config), identity_(identity), compute_(*user_side),
      asked_to_leave_(*asked_to_leave), state_(identity.worker) {}

worker::behavior_type worker::make_behavior() {
  return handlers<prepare_order, order, form_order, part_done, checkpoint_found>(
      [this]<class Message>(Message&& message) { on(std::forward<Message>(message)); },
      [this](const ping&) { on_ping(); },
      [this](const part_order& given) {
        if (parts_)
          parts_->on(given);
      },
      [this](const chunk_taken& receipt) {
        if (parts_)
          parts_->on(receipt);
      },
      [this](file_chunk& chunk) {
        if (fetcher_)
          fetcher_->on(std::move(chunk));
      },
      [](const dismissal& message) { exit_worker(message.why, 1); },
      [this](const briefing& message) { compute_.hear(message); },
      [this](const newcomers& message) { compute_.hear(message); },
      [this](const steps_taken& receipt) {
        compute_.journal().confirm(receipt.logged_step);
        steps_in_flight_ = false;
      },
      [this](const key_value& answer) {
        if (generation_ && generation_->order.generation == answer.generation &&
            sender_as<job_actor>() == job_)
          generation_->keys->deliver(answer.key, answer.value);
      });
}

void worker::connected(const contact& link, uint16_t port) {
  if (link.welcome.cluster != identity_.cluster)
    exit_worker("the supervisor was restarted without its state", 1);
  send(link.supervisor, worker_hello{identity_.worker, ::getpid(), identity_.node,
                                     identity_.address, identity_.gpus, port});
  supervisor_ = link.supervisor;
  if (spoilt_)
    send(supervisor_, *spoilt_);
}

void worker::on_ping() {
  const auto asker = sender_as<supervisor_actor>();
  send(asker, pong{identity_.worker});
  // Only with a heartbeat, so that these neither pile up nor swamp the supervisor of a crowd.
  if (const auto now = std::chrono::steady_clock::now();
      job_ && now - vitals_sent_ >= least_vitals_interval) {
    vitals_sent_ = now;
    auto doing = compute_.journal().current_pace();
    const auto bytes = traffic_.bytes();
    doing.moves = std::exchange(traffic_told_, bytes) < bytes || doing.moves;
    send(job_,
         rank_report{identity_.worker, compute_.journal().vitals(), doing, anonymous_memory()});
  }
  if (const auto failure = state_.running() ? generation_->world->poll_failure() : std::nullopt) {
    state_.lost_contact(failure->what(), failure->suspect());
    report();
  }
  if (state_.report().at == stage::parking)
    compute_.hurry();
  // A warm worker must not serve the next job with the code from before a rebuild.
  const bool warm = identity_.group == 0 && state_.report().at == stage::idle;
  if (asked_to_leave_ || (warm && program_was_replaced()))
    send(asker, leaving{identity_.worker});
}

compute_listener worker::listener(const poster& post) {
  // Turns a function into a callback that runs it on this actor.
  const auto here = [post](auto handle) {
    return [=](const auto&... arguments) { post([=] { handle(arguments...); }); };
  };
  const auto reporting = [this, here](auto change) {
    return here([this, change](const auto&... arguments) {
      change(arguments...);
      report();
    });
  };
  return {
      .built = here([this](const fingerprint& has, const std::string& identity) {
        state_.built(has, identity);
      }),
      .holds = here([this](const holding& held) { state_.holds(held); }),
      .rested = reporting([this](int64_t step) {
        fetcher_.reset();
        generation_.reset();
        traffic_ = {};
        state_.rested(step);
      }),
      .synced = reporting([this](int64_t step) {
        traffic_.settle();
        state_.synced(step);
      }),
      .first_step = here([this] { send_steps(); }),
      .first_wait_for_data = here([this] {
        if (!ticking_)
          tick();
      }),
      .traced = here([this](const step_trace& step) { tell_job(std::optional(step)); }),
      .finished = reporting([this](const score& held_out) {
        held_out_ = held_out;
        state_.finished();
      }),
      .exported = here([this](file_kind kind, const save_id& id, const auto& part) {
        if (parts_ && (kind != file_kind::model || state_.report().at == stage::finished))
          parts_->add(kind, id, part);
      }),
      .export_failed = here([this](const save_id& id, const std::string& why) {
        tell_job(std::optional(export_failed{identity_.worker, id, why}));
      }),
      .lost_contact = reporting([this](const std::string& problem, int suspect) {
        state_.lost_contact(problem, suspect);
      }),
      .failed = reporting(
          [this](const std::string& failure, failure_kind kind) { state_.failed(failure, kind); }),
      .warned = here([this](const std::string& message) {
        tell_job(std::optional(job_notice{message, true}));
      }),
      .released = here([this] {
        state_.released();
        report();
        job_ = nullptr;
      }),
      .python_role = reporting([this](bool wants_briefing, bool leads) {
        state_.wants_briefing(wants_briefing);
        state_.leads(leads);
      }),
      .news = here([this](const job_message& news) {
        std::visit([this](const auto& message) { tell_job(std::optional(message)); }, news);
      }),
      .gpu_spoilt = here([this](int device, int64_t step, const gpu_fault& fault) {
        spoilt_ = {identity_.worker, identity_.gpus.at(static_cast<size_t>(device)), step, fault};
        if (supervisor_)
          send(supervisor_, *spoilt_);
      }),
  };
}

void worker::on(const prepare_order& given) {
  const auto duty = state_.on(order{given.job, order_kind::prepare});
  if (given.job != state_.report().job)
    return;
  job_ = sender_as<job_actor>();
  if (duty == participant::duty::prepare) {
    terms_ = given;
    released_ = {};
    try {
      begin_job();
    } catch (const input_error& error) {
      state_.failed(error.what(), failure_kind::bad_input);
    }
  }
  // The order comes again after a broken connection, with which anything may have been lost.
  steps_in_flight_ = false;
  if (parts_)
    parts_->offer_again();
  report();
  if (fetcher_)
    fetcher_->ask_again();
  else if (state_.report().at == stage::loading)
    send(job_, checkpoint_wanted{identity_.worker});
}

void worker::begin_job() {
  settings_ = parse_job(terms_.settings);
  host_cpus_ = probe_cpus();
  const auto post = own_poster();
  const auto stop = released_.get_token();
  const auto tell = [this, stop](file_message& message) {
    if (!stop.stop_requested())
      std::visit([this](auto& each) { tell_job(std::optional(std::move(each))); }, message);
  };
  outlet_ = {
      identity_.worker, [=](file_message message) {
        post([=, shared = std::make_shared<file_message>(std::move(message))] { tell(*shared); });
      }};
  if (!settings_.checkpoints.empty())
    outlet_.store = open_object_store(settings_.checkpoints);
  // Its offers must not fall behind the reports that follow them.
  parts_.emplace(outlet_, [tell](file_message message) { tell(message); });
  if (terms_.owner.empty())
    return prepare();
  std::thread([=, this, store = outlet_.store, place = settings_.checkpoints,
               owner = terms_.owner] {
    std::string failure;
    try {
      require_shared(*store, place, owner, stop);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    post([=, this] {
      if (stop.stop_requested())
        return;
      if (failure.empty())
        return prepare();
      state_.failed("node " + identity_.node + ": " + failure, failure_kind::bad_input);
      report();
    });
  }).detach();
}

void worker::prepare() {
  compute_.prepare({.job = settings_,
                    .decoded = terms_.decoded,
                    .full_size = terms_.full_size,
                    .device = terms_.device,
                    .stop = released_.get_token(),
                    .out = terms_.out},
                   std::exchange(terms_.python, {}));
}

void worker::on(const order& given) {
  const auto sender = sender_as<job_actor>();
  if (given.job != state_.report().job)
    return send(sender, worker_report{state_.report_to(given.job)});
  job_ = sender;
  compute_.journal().confirm(given.logged_step);
  switch (state_.on(given)) {
  case participant::duty::fence:
    generation_->world->fence();
    state_.gave_up_on(generation_->world->unreached_rank());
    if (parts_)
      parts_->drop_model();
    break;
  case participant::duty::abort:
    generation_->world->abort();
    generation_->aborted.request_stop();
    return; // The job waits only for the report that it is parked.
  case participant::duty::load:
    to_load_ = given.share;
    send(job_, checkpoint_wanted{identity_.worker});
    break;
  case participant::duty::save:
    if (given.save.at_rest)
      compute_.save_share(given.save, given.share);
    else
      compute_.save();
    break;
  case participant::duty::release:
    parts_.reset();
    fetcher_.reset();
    released_.request_stop();
    compute_.release();
    break;
  default:
    break;
  }
  report();
}

void worker::on(const form_order& given) {
  if (state_.on(given) != participant::duty::form)
    return;
  generation members{.order = given, .threads = threads_for(given)};
  members.options = {.kind = given.kind,
                     .rank = given.place.rank,
                     .size = given.place.world_size,
                     .address = identity_.address,
                     .device = compute_.device_index(terms_.device),
                     .spare_cores = given.host_workers * members.threads <= host_cpus_,
                     .node_starts = given.node_starts,
                     .links = given.links,
                     .cluster_key = key_.bytes};
  members.world = make_communicator(members.options);
  members.keys = keys_for(members);
  generation_ = members;
  steps_in_flight_ = false;
  traffic_told_ = 0;
  if (given.kind != backend::shared_memory)
    traffic_.begin();
  compute_.train(members);
  if (!ticking_)
    tick();
}

std::shared_ptr<remote_keys> worker::keys_for(const generation& members) {
  const auto id = identity_.worker;
  const auto number = members.order.generation;
  const auto relay = [this, post = own_poster(), job = members.order.job](const auto& message) {
    post([=, this] {
      if (job == state_.report().job)
        tell_job(std::optional(message));
    });
  };
  return std::make_shared<remote_keys>(
      remote_keys::channel{
          .put = [=](const auto& key,
                     const auto& value) { relay(key_value{id, number, key, value}); },
          .ask = [=](const auto& key) { relay(key_wanted{id, number, key}); }},
      members.aborted.get_token());
}

int worker::threads_for(const form_order& given) const {
  if (settings_.threads || settings_.exact)
    return settings_.threads.value_or(1);
  const auto of_node =
      terms_.cpus > 0 ? terms_.cpus : terms_.node_cpus / given.place.local_world_size;
  const auto of_host = host_cpus_ / given.host_workers;
  return std::max(std::min(static_cast<int>(of_node / 1000), of_host), 1);
}

void worker::on(const part_done& news) {
  if (parts_ && parts_->on(news))
    later(model_retry_delay, [this] {
      if (parts_)
        parts_->offer_again();
    });
}

void worker::on(checkpoint_found found) {
  if (state_.report().at != stage::loading || fetcher_)
    return;
  fetcher_ = std::make_shared<checkpoint_fetcher>(outlet_, std::move(found), released_.get_token());
  compute_.load(fetcher_->source(), to_load_);
}

void worker::report() {
  worker_report message{state_.report()};
  if (message.state.at == stage::parked || message.state.at == stage::finished)
    message.steps = compute_.journal().batch();
  if (message.state.at == stage::finished)
    message.held_out = held_out_;
  tell_job(std::optional(std::move(message)));
}

void worker::send_steps() {
  const auto& journal = compute_.journal();
  const bool leads = generation_ && generation_->order.place.rank == 0;
  if (job_ && !steps_in_flight_ && ((leads && journal.has_news()) || journal.is_starved())) {
    steps_in_flight_ = true;
    send(job_, compute_.journal().batch());
  }
}

void worker::tick() {
  ticking_ =
      generation_ && (generation_->order.place.rank == 0 || compute_.journal().reads_stream());
  if (!ticking_)
    return;
  send_steps();
  later(report_interval, [this] { tick(); });
}

} // namespace troupe
