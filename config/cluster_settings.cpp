#include "config/cluster_settings.hpp"

#include "base/text.hpp"
#include "config/values.hpp"

#include <algorithm>
#include <charconv>

namespace troupe {
namespace {

std::string as_host_and_port(const setting& given) {
  const auto colon = given.value.rfind(':');
  const char* end = given.value.data() + given.value.size();
  uint16_t port = 0;
  if (colon == std::string::npos || colon == 0 ||
      std::from_chars(&given.value[colon + 1], end, port).ptr != end || port == 0)
    refuse_value(given, "HOST:PORT, with a port from 1 to 65535");
  return given.value;
}

/// A switch of CAF's that its own files list as false, and that troupe cannot let be true.
key_rule always_off(const std::string& key, const std::string& because) {
  return {key, [=](const setting& given) {
            if (as_boolean(given))
              refuse_setting(given, key + " must stay false: " + because);
          }};
}

std::vector<key_rule> cluster_rules(cluster_settings& cluster) {
  using in = const setting&;
  const auto count = [&cluster](int64_t min, int64_t max) {
    return [&cluster, min, max](in s) { cluster.caf.push_back({s.key, as_integer(s, min, max)}); };
  };
  const auto one_of = [&cluster](const std::vector<std::string>& words) {
    return [&cluster, words](in s) {
      cluster.caf.push_back({s.key, caf_option::word{words[as_choice(s, words)]}});
    };
  };
  const auto text = [&cluster](in s) { cluster.caf.push_back({s.key, s.value}); };
  const auto verbosity = one_of({"quiet", "error", "warning", "info", "debug", "trace"});
  constexpr std::chrono::milliseconds shortest_beat(10);
  return {
      {"supervisor.address", [&](in s) { cluster.supervisor = as_host_and_port(s); }},
      {"supervisor.metrics", [&](in s) { cluster.metrics = as_metrics_address(s); }},
      {"network.encrypt", [&](in s) { cluster.encrypts = as_boolean(s); }},
      {"middleman.heartbeat-interval",
       [=, &cluster](in s) { cluster.heartbeat_interval = as_duration(s, shortest_beat); }},
      {"middleman.connection-timeout",
       [=, &cluster](in s) { cluster.connection_timeout = as_duration(s, shortest_beat); }},
      {"middleman.max-consecutive-reads", count(1, 1'000'000)},
      {"middleman.workers", count(0, 64)},
      always_off("middleman.enable-automatic-connections",
                 "it opens a port on every interface that does not ask for the cluster key"),
      always_off("middleman.attach-utility-actors", "it is meant for CAF's own tests"),
      always_off("middleman.manual-multiplexing", "nothing would drive the network"),
      always_off("middleman.disable-tcp", "troupe's processes talk over TCP"),
      always_off("middleman.enable-udp", "the cluster key guards only TCP"),
      {"scheduler.policy", one_of({"sharing", "stealing"})},
      {"scheduler.max-threads", count(1, 1024)},
      {"scheduler.max-throughput", count(1, INT64_MAX)},
      always_off("scheduler.enable-profiling", "every process would write to one profile"),
      {"logger.file-name", [&](in s) { cluster.caf.push_back({s.key, as_path(s)}); }},
      {"logger.file-format", text},
      {"logger.file-verbosity", verbosity},
      {"logger.console", one_of({"none", "colored", "uncolored"})},
      {"logger.console-format", text},
      {"logger.console-verbosity", verbosity},
      {"logger.verbosity", verbosity},
  };
}

} // namespace

std::string as_metrics_address(const setting& given) {
  const auto colon = given.value.rfind(':');
  const auto digits = std::string_view(given.value).substr(colon + 1);
  uint16_t port = 0;
  const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), port);
  if (colon == 0 || read.ec != std::errc() || read.ptr != digits.data() + digits.size())
    refuse_value(given, "PORT, for loopback, or HOST:PORT, with a port from 0 to 65535");
  return colon == std::string::npos ? "127.0.0.1:" + given.value : given.value;
}

cluster_settings parse_cluster(const setting_list& settings, std::vector<key_rule> more) {
  cluster_settings cluster;
  std::ranges::move(cluster_rules(cluster), std::back_inserter(more));
  apply_rules(settings, more);
  if (cluster.connection_timeout < 2 * cluster.heartbeat_interval) {
    const auto* timeout = find_setting(settings, "middleman.connection-timeout");
    refuse_setting(timeout != nullptr ? *timeout
                                      : *find_setting(settings, "middleman.heartbeat-interval"),
                   "middleman.connection-timeout (" + format_duration(cluster.connection_timeout) +
                       ") must be at least twice middleman.heartbeat-interval (" +
                       format_duration(cluster.heartbeat_interval) +
                       "), or healthy peers would count as silent");
  }
  return cluster;
}

} // namespace troupe
