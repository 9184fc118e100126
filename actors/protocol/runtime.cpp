#include "actors/protocol/runtime.hpp"

#include "actors/protocol/basic_actor.hpp"
#include "base/errors.hpp"
#include "net/outward_address.hpp"

#include <caf/io/basp_broker.hpp>
#include <caf/io/doorman.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/multiplexer.hpp>
#include <caf/io/scribe.hpp>
#include <caf/scoped_actor.hpp>
#include <fmt/format.h>

#include <limits>

namespace troupe {
namespace {

constexpr auto connect_timeout = std::chrono::seconds(10);

caf::actor basp_of(caf::actor_system& system) {
  return system.middleman().named_broker<caf::io::basp_broker>(caf::atom("BASP"));
}

/// Stands where CAF expects a listening socket, and is handed what the gate has admitted.
class gate_doorman final : public caf::io::doorman {
public:
  gate_doorman(caf::io::network::multiplexer& loop, uint16_t port)
      : doorman(caf::io::accept_handle::from_int(std::numeric_limits<int>::max())), loop_(loop),
        port_(port) {}

  /// Runs on the multiplexer's thread.
  void admit(unique_fd plain) {
    if (detached())
      return;
    // CAF starts a helper for each peer, to spawn actors there, and never forgets it.
    auto& helpers = static_cast<caf::io::basp_broker*>(parent())->spawn_servers;
    for (const auto& [node, helper] : helpers)
      caf::anon_send_exit(helper, caf::exit_reason::kill);
    helpers.clear();

    auto scribe = loop_.new_scribe(plain.release());
    const auto handle = scribe->hdl();
    parent()->add_scribe(std::move(scribe));
    doorman::new_connection(&loop_, handle);
  }

  bool new_connection() override { return false; }
  void graceful_shutdown() override { detach(&loop_, false); }
  void launch() override {}
  void add_to_loop() override {}
  void remove_from_loop() override {}
  std::string addr() const override { return "gate"; }
  uint16_t port() const override { return port_; }

private:
  caf::io::network::multiplexer& loop_;
  uint16_t port_;
};

} // namespace

void crash(const std::exception_ptr& escaped) {
  try {
    std::rethrow_exception(escaped);
  } catch (const std::exception& error) {
    fmt::print(stderr, "troupe: internal error: {}\n", error.what());
  }
  std::abort();
}

runtime::configuration::configuration(const cluster_settings& settings, int threads) {
  load<caf::io::middleman>();
  add_message_types<caf::id_block::troupe_messages>();
  // The default, work stealing, polls while idle and answers late.
  set("scheduler.policy", caf::atom("sharing"));
  set("scheduler.max-threads", threads);
  set("middleman.workers", 0);
  set("middleman.attach-utility-actors", true);
  for (const auto& option : settings.caf) {
    if (const auto* word = std::get_if<caf_option::word>(&option.value))
      set(option.key, caf::atom_from_string(word->text));
    else if (const auto* text = std::get_if<std::string>(&option.value))
      set(option.key, *text);
    else
      set(option.key, std::get<int64_t>(option.value));
  }
}

runtime::runtime(const cluster_settings& settings, int threads)
    : gate_(load_cluster_key(troupe_home())), config_(settings, threads), system_(config_) {
  system_.registry().erase(caf::atom("SpawnServ"));
  system_.registry().erase(caf::atom("ConfigServ"));
}

runtime::~runtime() {
  gate_.stop_listening();
}

endpoint runtime::publish(const supervisor_actor& supervisor, const endpoint& where) {
  // CAF only uses the port as a name for what is published, and the real one is not known yet.
  constexpr uint16_t label = 1;
  auto& loop = system_.middleman().backend();
  auto door = caf::make_counted<gate_doorman>(loop, label);
  caf::scoped_actor self(system_);
  self->request(basp_of(system_), connect_timeout, caf::publish_atom_v, caf::io::doorman_ptr(door),
                label, caf::actor_cast<caf::strong_actor_ptr>(supervisor), std::set<std::string>())
      .receive([] {},
               [&](const caf::error& error) {
                 throw std::runtime_error("cannot publish the supervisor: " +
                                          system_.render(error));
               });
  admit_ = [&loop, door](unique_fd plain) {
    loop.post([door, held = std::make_shared<unique_fd>(std::move(plain))] {
      door->admit(std::move(*held));
    });
  };
  return gate_.listen(where, admit_);
}

std::string contact::address_for_peers() const {
  return outward_address(local_address, port);
}

contact runtime::connect(const endpoint& where) {
  gate::connection passage;
  try {
    passage = gate_.connect(where, connect_timeout);
  } catch (const gate_error& error) {
    if (error.wrong_key())
      throw input_error(error.what());
    throw;
  }
  contact result{.local_address = passage.local_address, .port = where.port};
  const auto fail = [&](const caf::error&) {
    throw gate_error(fmt::format("the supervisor at {} does not answer", to_string(where)), false);
  };
  caf::scoped_actor self(system_);
  self->request(basp_of(system_), connect_timeout, caf::connect_atom_v,
                system_.middleman().backend().new_scribe(passage.plain.release()), where.port)
      .receive(
          [&](const caf::node_id&, caf::strong_actor_ptr& published, const std::set<std::string>&) {
            result.supervisor = caf::actor_cast<supervisor_actor>(std::move(published));
          },
          fail);
  if (!result.supervisor)
    fail({});
  self->monitor(result.supervisor);
  self->send(result.supervisor, greeting{});
  self->receive([&](const greeting_reply& reply) { result.welcome = reply; },
                [&](const caf::down_msg&) { fail({}); }, fail,
                caf::after(connect_timeout) >> [&] { fail({}); });
  if (result.welcome.protocol != protocol_version)
    throw input_error(fmt::format("the supervisor at {} speaks protocol {} and this program speaks "
                                  "{}; use one version of troupe everywhere",
                                  to_string(where), result.welcome.protocol, protocol_version));
  return result;
}

} // namespace troupe
