#include "bin/commands/table.hpp"
#include "bin/line_reader.hpp"
#include "bin/session.hpp"
#include "bin/shell_words.hpp"

#include <unistd.h>

namespace troupe {
namespace {

/// Takes commands, for a cluster that it has attached to or hosts.
class console {
public:
  console(session& context, std::shared_ptr<connection> cluster)
      : context_(context), state_{std::move(cluster), ::isatty(STDIN_FILENO) == 1} {
    context_.console = &state_;
  }
  console(const console&) = delete;
  console& operator=(const console&) = delete;
  ~console() { context_.console = nullptr; }

  int run() {
    const int status = exit_status_of(
        context_.out, [&] { return state_.interactive ? converse() : run_script(); });
    leave();
    return status;
  }

private:
  int converse() {
    context_.out.line((state_.cluster->is_hosted() ? "hosting a cluster at " : "attached to ") +
                      to_string(state_.cluster->address()) + "; \"help\" lists the commands");
    context_.signals.set_forgiving(true);
    for (bool warned = false; context_.signals.forget_ctrl_c();) {
      const auto stop = context_.signals.token();
      context_.out.prompt("troupe> ");
      const auto line = input_.next(stop);
      context_.out.end_prompt(line.has_value());
      if (stop.stop_requested())
        continue;
      if (line)
        perform(*line);
      const bool leaving = !line || std::exchange(quit_, false);
      if (leaving && (warned || !warn_of_hosted_jobs()))
        return exit_done;
      warned = leaving;
    }
    return exit_cancelled;
  }

  int run_script() {
    const auto stop = context_.signals.token();
    while (const auto line = input_.next(stop)) {
      if (const int status = perform(*line); status != exit_done)
        return status;
      if (first_failure() != exit_done || quit_)
        return first_failure();
    }
    if (!state_.cluster->outlast_hosted_jobs(context_.out, stop))
      return exit_cancelled;
    if (state_.cluster->is_hosted())
      for (const auto& [job, follower] : state_.followers)
        follower->wait(stop);
    return first_failure();
  }

  bool names_program(const std::string& word) const {
    const auto name = std::filesystem::path(word).filename();
    // A program may be called like a command.
    return name == "troupe" || (!context_.program.empty() && word == program_invocation_name &&
                                std::ranges::count(all_commands(), word, &command::name) == 0);
  }

  int perform(const std::string& line) {
    return exit_status_of(context_.out, [&] {
      auto words = split_words(line);
      if (!words.empty() && names_program(words[0]))
        words.erase(words.begin()); // It was pasted from a shell.
      quit_ = words.size() == 1 && (words[0] == "quit" || words[0] == "exit");
      return words.empty() || quit_ ? exit_done : execute(context_, words);
    });
  }

  /// The exit status of the first job started here that has failed.
  int first_failure() {
    for (const auto& [job, follower] : state_.followers)
      if (const auto status = follower->exit_status();
          status == exit_failed || status == exit_bad_input)
        return *status;
    return exit_done;
  }

  bool warn_of_hosted_jobs() {
    if (!state_.cluster->is_hosted() || state_.cluster->running_jobs().empty())
      return false;
    context_.out.line("leaving cancels the jobs that this console hosts; quit again to do so");
    return true;
  }

  void leave() {
    context_.signals.set_forgiving(false);
    auto& cluster = *state_.cluster;
    std::vector<job_id> running;
    try {
      running = cluster.running_jobs();
    } catch (const std::runtime_error&) {
      return; // The supervisor is gone, and every command since has said so.
    }
    for (const auto job : running) {
      const auto name = "job " + std::to_string(job);
      if (!cluster.is_hosted()) {
        context_.out.line(name + " is still running at " + to_string(cluster.address()));
        continue;
      }
      context_.out.line("cancelling " + name + ", which this console hosts");
      cluster.calls().cancel(job, context_.signals.terminated());
      if (auto* follower = context_.follower_of(job))
        follower->wait({});
    }
  }

  session& context_;
  console_state state_;
  line_reader input_;
  bool quit_ = false;
};

int perform_console(session& context, const invocation& given) {
  const auto choice = read_cluster_choice(given);
  const auto supervisor = look_for_supervisor(choice);
  const auto stop = context.signals.token();
  return console(context,
                 supervisor ? std::make_shared<connection>(*supervisor, choice.plan.settings)
                            : std::make_shared<connection>(choice.plan.settings, context.out, stop))
      .run();
}

} // namespace

command console_command() {
  return {.name = "console",
          .summary = "Takes commands from the keyboard or standard input, for the named cluster,\n"
                     "the only live one, or else one that it hosts itself.",
          .example = "console < commands.txt",
          .perform = perform_console,
          .in_console = false};
}

} // namespace troupe
