// What an agent does for `doctor`.
#include "actors/agent/agent.hpp"

#include "actors/agent/checkups.hpp"
#include "base/errors.hpp"
#include "net/tcp.hpp"

namespace troupe {

void agent::on(const node_checkup& message, checkup_promise reply) {
  constexpr size_t most_at_once = 8;
  if (message.what == node_checkup::kind::listen) {
    reply.deliver(open_test_port());
    return;
  }
  if (checkups_.size() == most_at_once) {
    reply.deliver(node_findings{
        {{"agent", finding::verdict::warning, "it is busy with other checks; try again later"}}});
    return;
  }
  const auto number = ++last_checkup_;
  const auto check = [this, message, number, post = own_poster()](const std::stop_token& stop) {
    const auto found = message.what == node_checkup::kind::inspect ? inspect_node(setup_.node, stop)
                                                                   : reach_peers(message.peers);
    post([this, number, found] {
      if (auto done = checkups_.extract(number))
        done.mapped().reply.deliver(node_findings{found});
    });
  };
  checkups_[number] = {std::move(reply), std::jthread(check)};
}

/// Nothing is ever accepted there: that a connection is made is all that the others want to know.
node_findings agent::open_test_port() {
  try {
    if (!test_port_)
      test_port_ = tcp_listen({offer_.address, 0});
  } catch (const input_error& error) {
    return {{{"network", finding::verdict::failed,
              error.what() + std::string("; start the agent with another --address")}}};
  }
  ++test_port_users_;
  later(std::chrono::seconds(30), [this] {
    if (--test_port_users_ == 0)
      test_port_.reset();
  });
  return {.port = local_endpoint(test_port_.get()).port};
}

} // namespace troupe
