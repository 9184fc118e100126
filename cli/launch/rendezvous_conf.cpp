#include "cli/launch/rendezvous_conf.hpp"

#include "base/text.hpp"
#include "cli/launch/console_output.hpp"
#include "cli/launch/flag_values.hpp"

namespace troupe {

rendezvous_conf::rendezvous_conf(const invocation& given) {
  auto list = flag_of(given, "--rdzv-conf");
  std::ranges::replace(list.value, ';', ',');
  const auto trimmed = [](std::string text) {
    return text.erase(text.find_last_not_of(' ') + 1).erase(0, text.find_first_not_of(' '));
  };
  for (const auto& entry : parts_of(list, ',')) {
    const auto sign = entry.value.find('=');
    if (sign == 0 || sign == std::string::npos)
      refuse_value(list, "a list of KEY=VALUE");
    auto key = trimmed(entry.value.substr(0, sign));
    std::ranges::replace(key, '-', '_');
    entries_[key] = {key, trimmed(entry.value.substr(sign + 1)), "--rdzv-conf"};
  }
}

const setting* rendezvous_conf::find(const std::string& key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

bool rendezvous_conf::meets_in_file() const {
  const auto* type = find("store_type");
  return type != nullptr && as_choice(*type, {"tcp", "file"}) == 1;
}

void rendezvous_conf::apply_to(job_plan& plan) const {
  using namespace std::chrono_literals;
  if (const auto* hosts = find("is_host"))
    plan.hosts = is_word(*hosts, "t") || is_word(*hosts, "y") ||
                 (!is_word(*hosts, "f") && !is_word(*hosts, "n") && as_boolean(*hosts));
  if (const auto* last_call = find("last_call_timeout"))
    plan.terms.last_call_ms = as_duration(*last_call, {}).count();
  for (const auto* limit : {find("timeout"), find("join_timeout")})
    if (limit != nullptr)
      plan.terms.join_ms = as_duration(*limit, 1ms).count();

  const auto* interval = find("keep_alive_interval");
  const auto* attempts = find("keep_alive_max_attempt");
  if (interval != nullptr || attempts != nullptr)
    plan.settings.connection_timeout =
        std::max(plan.settings.connection_timeout,
                 (interval != nullptr ? as_duration(*interval, {}) : 5s) *
                     (attempts != nullptr ? as_integer(*attempts, 0, 1'000'000) : 3));

  // The last three limit calls to torchrun's store, and there are none.
  const std::vector<std::string> known = {
      "is_host",          "last_call_timeout",   "timeout",
      "join_timeout",     "keep_alive_interval", "keep_alive_max_attempt",
      "store_type",       "read_timeout",        "close_timeout",
      "heartbeat_timeout"};
  for (const auto& [key, entry] : entries_)
    if (std::ranges::count(known, key) == 0)
      say("--rdzv-conf has no use for " + in_quotes(key) + did_you_mean(key, known));
}

} // namespace troupe
