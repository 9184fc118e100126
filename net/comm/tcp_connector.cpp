#include "net/comm/tcp_connector.hpp"

#include "base/text.hpp"
#include "net/interfaces.hpp"
#include "net/tcp.hpp"

#include <fmt/format.h>

#include <fcntl.h>
#include <sstream>

namespace troupe {
namespace {

using namespace std::chrono_literals;

unique_fd listen_for_peers(const communicator_options& options) {
  const char* variable = std::getenv("GLOO_SOCKET_IFNAME");
  const std::string names = variable != nullptr ? variable : "";
  const auto name = names.substr(0, names.find(','));
  const auto refuse = [&](const std::string& why) {
    return communication_error(why, options.name_of_rank(options.rank));
  };
  auto address = options.address;
  if (!name.empty()) {
    const auto all = network_interfaces();
    const auto chosen = std::ranges::find(all, name, &network_interface::name);
    if (chosen == all.end())
      throw refuse(fmt::format("cannot listen on {} (GLOO_SOCKET_IFNAME): this host has no such "
                               "interface with an address",
                               printable(name)));
    address = chosen->address;
  }
  try {
    return tcp_listen({address, 0});
  } catch (const input_error& error) {
    throw refuse(std::string(error.what()) + "; check the agent's --address");
  }
}

/// Only the members of a generation can read its rendezvous, so a secret there is their proof.
cluster_key key_of_generation(const communicator_options& options, rendezvous& keys) {
  if (options.rank == 0)
    keys.put("tcp/secret", random_secret());
  return {fmt::format("{} link {} {}", options.cluster_key, keys.get("tcp/secret"),
                      options.links.encrypts)};
}

/// Each member calls those of a lower rank, and is called by the others.
class connector {
public:
  connector(const communicator_options& options, const cluster_key& key,
            std::atomic<int>& unreached)
      : options_(options), unreached_(unreached), context_(key), links_(options.channels) {
    for (auto& row : links_)
      row.resize(options.size);
  }

  link_table run(unique_fd port, const std::vector<endpoint>& lower, int stop) {
    watched_fd stopped(io_);
    watch(stopped, unique_fd(::fcntl(stop, F_DUPFD_CLOEXEC, 0)));
    stopped.async_wait(watched_fd::wait_read, [](auto) { throw interrupted(); });
    const auto listener = std::make_shared<tls_listener>(
        io_, context_, std::move(port), [this](proven_socket proven) {
          int index = 0;
          int peer = 0;
          std::istringstream(proven.session.claim()) >> index >> peer;
          add(index, peer, std::move(proven));
        });
    listener->accept_next();
    for (int peer = 0; peer < options_.rank; ++peer)
      for (int index = 0; index < options_.channels; ++index)
        call(index, peer, lower[peer]);
    // The time runs from the latest progress. Those who are still to call may be merely late.
    const auto patience =
        std::max(std::chrono::milliseconds(options_.links.silence_ms / 2), 5000ms);
    auto deadline = std::chrono::steady_clock::now() + patience;
    for (int made = made_; (unreached_ = first_missing()) >= 0; made = made_) {
      if (unreached_ > options_.rank)
        io_.run_one();
      else if (io_.run_one_until(deadline) == 0 && io_.poll() == 0)
        throw link_error(options_, unreached_,
                         fmt::format("{} did not answer for {}", to_string(lower[unreached_]),
                                     format_duration(patience)));
      if (made_ > made)
        deadline = std::chrono::steady_clock::now() + patience;
    }
    return std::move(links_);
  }

private:
  void call(int index, int peer, const endpoint& where) {
    auto socket = tcp_start_connecting(where);
    if (!socket)
      throw link_error(options_, peer, std::generic_category().message(errno));
    std::make_shared<handshake>(io_, context_, std::move(socket), tls_role::client,
                                fmt::format(" {} {}", index, options_.rank))
        ->start(std::chrono::steady_clock::time_point::max(),
                [=, this](tls_result result, std::optional<proven_socket> proven) {
                  if (!proven)
                    throw link_error(options_, peer,
                                     to_string(where) + (result == tls_result::closed
                                                             ? " refused the connection"
                                                             : " could not prove the key"));
                  add(index, peer, std::move(*proven));
                });
  }

  void add(int index, int peer, proven_socket proven) {
    links_.at(index).at(peer) = std::make_unique<tcp_link>(std::move(proven), options_.links);
    ++made_;
  }

  int first_missing() const {
    for (int peer = 0; peer < options_.size; ++peer)
      for (const auto& row : links_)
        if (peer != options_.rank && !row[peer])
          return peer;
    return -1;
  }

  const communicator_options& options_;
  std::atomic<int>& unreached_;
  tls_context context_;
  link_table links_;
  int made_ = 0;
  boost::asio::io_context io_{1}; ///< Its end closes the port, and what strangers have opened.
};

} // namespace

communication_error link_error(const communicator_options& options, int peer,
                               const std::string& cause) {
  const int name = options.name_of_rank(peer);
  return communication_error(fmt::format("cannot reach rank {} over TCP: {}", name, cause), name);
}

link_table connect_links(const communicator_options& options, rendezvous& keys, int stop,
                         std::atomic<int>& unreached) {
  if (options.size * options.channels > 256)
    raise_file_limit();
  auto port = listen_for_peers(options);
  keys.put("tcp/address " + std::to_string(options.rank), to_string(local_endpoint(port.get())));
  const auto key = key_of_generation(options, keys);
  std::vector<endpoint> lower(options.rank);
  for (int peer = 0; peer < options.rank; ++peer)
    lower[peer] = parse_endpoint(keys.get("tcp/address " + std::to_string(peer)));
  return connector(options, key, unreached).run(std::move(port), lower, stop);
}

} // namespace troupe
