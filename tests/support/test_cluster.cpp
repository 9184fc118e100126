#include "tests/support/test_cluster.hpp"

#include <atomic>
#include <csignal>
#include <sys/wait.h>

namespace troupe::testing {
namespace {

std::atomic<int> clusters = 0;

arguments joined(arguments first, const arguments& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

} // namespace

test_cluster::test_cluster() : env{{"TROUPE_HOME", (folder / "home").string()}} {
  ++clusters;
}

test_cluster::~test_cluster() {
  while (!processes_.empty())
    processes_.pop_back();
  if (--clusters > 0)
    return;
  // Parents come first, so each is this program's own child by the time that it is waited for.
  for (const int pid : live_descendants()) {
    ::kill(pid, SIGKILL);
    ::waitpid(pid, nullptr, 0);
  }
}

child_process& test_cluster::start_supervisor(const arguments& more) {
  auto& supervisor = start(joined({"supervisor", "--listen", "127.0.0.1:0"}, more));
  const auto line = supervisor.wait_for_line("listening on ");
  address = line.substr(line.rfind(' ') + 1);
  env["TROUPE_SUPERVISOR"] = address;
  return supervisor;
}

child_process& test_cluster::start_agent(const std::string& name, const arguments& more) {
  auto& agent = start(joined({"agent", "--name", name}, more));
  agent.wait_for_line(" as node ");
  return agent;
}

process_options test_cluster::options_for(const arguments& words) const {
  return {
      .argv = joined(joined(wrapper, {TROUPE_PROGRAM}), words), .env = env, .cwd = folder.path()};
}

child_process& test_cluster::start_with(const process_options& options) {
  return *processes_.emplace_back(std::make_unique<child_process>(options));
}

command_result test_cluster::run(const arguments& words, std::string_view input) const {
  child_process command(options_for(words));
  command.type(input);
  command.close_input();
  const int status = command.wait();
  return {status, command.out(), command.err()};
}

std::string test_cluster::must_run(const arguments& words) const {
  auto result = run(words);
  if (result.status != 0)
    throw std::runtime_error("troupe " + words.at(0) + " exited with " +
                             std::to_string(result.status) + "\n" + result.out + result.err);
  if (result.out.ends_with('\n'))
    result.out.pop_back();
  return result.out;
}

json test_cluster::status() const {
  return json::parse(must_run({"status", "--json"}));
}

json test_cluster::status(const std::string& job) const {
  return json::parse(must_run({"status", job, "--json"}));
}

} // namespace troupe::testing
