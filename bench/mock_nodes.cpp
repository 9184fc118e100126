// mock_nodes SUPERVISOR FIRST NODES GPUS
//
// Nodes whose agents and workers are all actors of this one process. They speak the real protocol
// and follow the real `participant`, but have no GPU and no compute thread.
#include "actors/protocol/basic_actor.hpp"
#include "actors/protocol/runtime.hpp"
#include "actors/state/participant.hpp"

#include <fmt/format.h>

#include <numeric>
#include <unistd.h>

namespace troupe {
namespace {

class mock_worker final : public basic_actor<worker_actor> {
public:
  mock_worker(caf::actor_config& config, supervisor_actor supervisor, worker_hello hello)
      : basic_actor(config), supervisor_(std::move(supervisor)), hello_(std::move(hello)),
        state_(hello_.worker) {}

  behavior_type make_behavior() override {
    send(supervisor_, hello_);
    return handlers<dismissal, steps_taken, file_chunk, chunk_taken, part_order, part_done,
                    checkpoint_found, briefing, newcomers>(
        [](const auto& /*unheeded*/) {},
        [this](const ping&) {
          send(supervisor_, pong{hello_.worker});
          if (job_)
            send(job_, rank_report{.worker = hello_.worker});
        },
        [this](const prepare_order& given) { obey({given.job, order_kind::prepare}); },
        [this](const order& given) { obey(given); },
        [this](const form_order& given) { form(given); }, [this](const key_value&) { sync(); });
  }

private:
  void obey(const order& given) {
    job_ = sender_as<job_actor>();
    const auto duty = state_.on(given);
    if (duty == participant::duty::prepare || duty == participant::duty::abort)
      state_.rested(state_.report().step);
    else if (duty == participant::duty::release)
      state_.released();
    send(job_, worker_report{state_.report()});
  }

  // As over NCCL, every member fetches a key that rank 0 has put.
  void form(const form_order& given) {
    if (state_.on(given) != participant::duty::form)
      return;
    if (given.place.rank > 0)
      return send(job_, key_wanted{hello_.worker, given.generation, "id"});
    send(job_, key_value{hello_.worker, given.generation, "id", std::string(128, 'x')});
    sync();
  }

  void sync() {
    state_.synced(0);
    send(job_, worker_report{state_.report()});
  }

  supervisor_actor supervisor_;
  worker_hello hello_;
  participant state_;
  job_actor job_;
};

class mock_agent final : public basic_actor<agent_actor> {
public:
  mock_agent(caf::actor_config& config, supervisor_actor supervisor, node_offer offer)
      : basic_actor(config), supervisor_(std::move(supervisor)), offer_(std::move(offer)) {}

  behavior_type make_behavior() override {
    send(supervisor_, agent_hello{.offer = offer_});
    return handlers<dismissal, agent_welcome, close_data, output_taken, steps_lost>(
        [](const auto& /*unheeded*/) {}, [this](const ping&) { send(supervisor_, pong{}); },
        [this](const open_data& given) { send(supervisor_, data_opened{.job = given.job}); },
        [this](const start_worker& given) {
          system().spawn<mock_worker>(
              supervisor_,
              worker_hello{given.worker, ::getpid(), offer_.name, offer_.address, offer_.gpus});
        },
        [this](const kill_worker& given) { send(supervisor_, worker_exit{given.worker}); },
        [](const node_checkup&) { return node_findings{}; });
  }

private:
  supervisor_actor supervisor_;
  node_offer offer_;
};

[[noreturn]] void serve(const std::vector<std::string>& words) {
  runtime actors({}, 1);
  const auto link = actors.connect(parse_endpoint(words.at(1)));
  std::vector<int> gpus(std::stoul(words.at(4)));
  std::iota(gpus.begin(), gpus.end(), 0);
  const int first = std::stoi(words.at(2));
  for (int node = first; node < first + std::stoi(words.at(3)); ++node)
    actors.system().spawn<mock_agent>(
        link.supervisor, node_offer{.name = fmt::format("n{}", node),
                                    .address = fmt::format("127.1.{}.{}", node / 256, node % 256),
                                    .gpus = gpus});
  for (;;)
    ::pause();
}

} // namespace
} // namespace troupe

int main(int argc, char** argv) {
  troupe::serve({argv, argv + argc});
}
