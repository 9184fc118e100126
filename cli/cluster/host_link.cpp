#include "cli/cluster/host_link.hpp"

#include "base/errors.hpp"
#include "base/run_program.hpp"
#include "base/text.hpp"
#include "cli/cluster/addresses.hpp"
#include "cli/shell_words.hpp"
#include "config/values.hpp"

namespace troupe {
namespace {

std::vector<std::string> words_of(const setting& given) {
  try {
    return split_words(given.value);
  } catch (const input_error& error) {
    refuse_setting(given, given.key + ": " + error.what());
  }
}

} // namespace

host_link::host_link(const host_plan& place)
    : host_(place.host), home_(place.home),
      troupe_(place.troupe.empty() ? std::filesystem::read_symlink("/proc/self/exe").string()
                                   : place.troupe) {
  for (const auto& given : place.env)
    for (const auto& word : words_of(given)) {
      if (word.starts_with('=') || word.find('=') == word.npos)
        refuse_value(given, "words of the form NAME=VALUE");
      env_.push_back(word);
    }
  if (is_this_host(host_))
    return;
  ssh_ = words_of(place.ssh);
  if (ssh_.empty())
    ssh_ = {"ssh"};
  // ssh keeps the first value of an option, so the user's own win.
  ssh_.insert(ssh_.end(), {"-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "-o",
                           "ServerAliveInterval=15", "--", host_});
}

daemon_answer host_link::call(const std::string& action, daemon_order order,
                              std::chrono::milliseconds patience) const {
  order.home = home_;
  order.env = env_;
  auto command = ssh_;
  // The program's path is all that the shell at the other end gets to see of the user's text.
  if (ssh_.empty())
    command = {troupe_, "daemon", action};
  else
    command.push_back(quote_word(troupe_) + " daemon " + action);
  try {
    const auto result = run_to_end(command, encode(order), patience);
    if (result.status == 0)
      return decode_answer(result.out);
    constexpr int ssh_failed = 255;
    constexpr int not_found = 127;
    return {.problem = !result.status ? "the host gave no answer in " + format_duration(patience)
                       : result.status == ssh_failed
                           ? "ssh failed; it must be able to log in without asking anything"
                       : result.status == not_found
                           ? troupe_ + " cannot be run there; set `troupe` to its path on that host"
                           : "troupe exited there with status " + std::to_string(*result.status),
            .log = result.err};
  } catch (const std::exception& error) {
    return {.problem = error.what()};
  }
}

} // namespace troupe
