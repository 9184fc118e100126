#include "actors/agent/checkups.hpp"

#include "base/errors.hpp"
#include "net/gate.hpp"
#include "net/tcp.hpp"

#include <fmt/format.h>

#include <condition_variable>
#include <sstream>

namespace troupe {
namespace {

using verdict_of_check = finding::verdict;

struct program_end {
  process_end end;
  std::string output;
};

program_end run_checkup_program(const process_spec& spec, const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any ended;
  std::optional<program_end> end;
  process_keeper keeper({[](auto) {},
                         [&](auto, const process_end& how, const std::string& output) {
                           const std::scoped_lock lock(mutex);
                           end = {how, output};
                           ended.notify_all();
                         }});
  const auto child = keeper.start(spec);
  std::unique_lock lock(mutex);
  if (ended.wait_for(lock, stop, std::chrono::minutes(1), [&] { return end.has_value(); }))
    return *end;
  lock.unlock();
  return {{.cause = "did not end within a minute"}, keeper.take_output(child)};
}

std::vector<finding> read_findings(const std::string& output) {
  std::vector<finding> found;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line.starts_with(checkup_mark) ? line.substr(checkup_mark.size())
                                                            : "");
    int digit = 0;
    finding one;
    if (!std::getline(words >> digit >> one.check >> std::ws, one.detail))
      continue;
    one.result = digit == 0 ? verdict_of_check::ok : verdict_of_check::failed;
    found.push_back(std::move(one));
  }
  return found;
}

} // namespace

std::vector<finding> inspect_node(const node_setup& node, const std::stop_token& stop) {
  const std::string build_again = "; build or install troupe again, and see that TORCH_ROOT names "
                                  "the libtorch it was built with";
  std::vector<finding> found;
  try {
    const auto [end, output] = run_checkup_program(node.checkup_process(), stop);
    found = read_findings(output);
    if (end.how != process_end::kind::succeeded || found.empty())
      found.push_back({found.empty()      ? "build"
                       : found.size() < 2 ? "libtorch"
                                          : "gpus",
                       verdict_of_check::failed,
                       "the worker program " + end.cause +
                           (found.size() < 2 ? build_again : "; see what nvidia-smi says")});
  } catch (const input_error& error) {
    found.push_back({"build", verdict_of_check::failed, error.what() + build_again});
  }
  if (!node.gpu_problem().empty())
    found.push_back({"gpus", verdict_of_check::failed, node.gpu_problem()});
  else if (node.offer().gpus.empty())
    found.push_back({"gpus", verdict_of_check::ok, "none, so it trains on CPUs and needs no NCCL"});
  return found;
}

std::vector<finding> reach_peers(const std::vector<node_port>& peers) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  std::vector<char> reached(peers.size());
  {
    std::vector<std::jthread> threads;
    threads.reserve(peers.size());
    for (size_t at = 0; at < peers.size(); ++at)
      threads.emplace_back([&, at] {
        try {
          tcp_connect({peers[at].address, peers[at].port}, deadline);
          reached[at] = 1;
        } catch (const gate_error&) {
          reached[at] = 0;
        }
      });
  }
  std::vector<finding> found;
  for (size_t at = 0; at < peers.size(); ++at)
    if (const auto& peer = peers[at]; reached[at] == 0)
      found.push_back(
          {"network", verdict_of_check::failed,
           fmt::format("cannot reach node {} at {}; {}", peer.node,
                       to_string(endpoint{peer.address, peer.port}),
                       is_loopback(peer.address)
                           ? "that is loopback, so start its agent with an --address that the "
                             "other nodes reach"
                           : "open all TCP ports between the nodes, or start its agent with "
                             "another --address")});
  if (found.empty())
    found.push_back(
        {"network", verdict_of_check::ok,
         fmt::format("reaches {} other node{}", peers.size(), peers.size() == 1 ? "" : "s")});
  return found;
}

} // namespace troupe
