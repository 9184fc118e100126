#include "base/home.hpp"
#include "cli/commands/table.hpp"
#include "cli/console/job_watcher.hpp"
#include "cli/console/line_editor.hpp"
#include "cli/display/layout.hpp"
#include "cli/line_reader.hpp"
#include "cli/session/session.hpp"
#include "cli/shell_words.hpp"

#include <unistd.h>

namespace troupe {
namespace {

constexpr const char* console_prompt = "troupe> ";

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
    std::optional<line_editor> editor;
    if (context_.out.is_terminal())
      editor.emplace(context_.out, console_prompt, troupe_home() / "console-history",
                     [this](std::string_view line) { return completions_of(line); });
    const job_watcher watcher(state_, context_.out);
    for (bool warned = false; context_.signals.forget_ctrl_c();) {
      const auto stop = context_.signals.token();
      const auto line = editor ? editor->next(stop) : read_unedited(stop);
      if (stop.stop_requested())
        continue;
      const std::scoped_lock lock(state_.in_use);
      if (line)
        perform(*line);
      const bool leaving = !line || std::exchange(quit_, false);
      if (leaving && (warned || !warn_of_hosted_jobs()))
        return exit_done;
      warned = leaving;
    }
    return exit_cancelled;
  }

  /// For a terminal that cannot move its cursor, or when the output goes elsewhere.
  std::optional<std::string> read_unedited(const std::stop_token& stop) {
    context_.out.draw(console_prompt);
    auto line = input_.next(stop);
    if (!line)
      context_.out.draw("\n");
    return line;
  }

  std::vector<completion> completions_of(std::string_view line) {
    return complete(line, {.in_console = true, .cluster = [this](const invocation&) {
                             const std::scoped_lock lock(state_.in_use);
                             return state_.cluster;
                           }});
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
    const auto running =
        state_.cluster->is_hosted() ? state_.cluster->running_jobs() : std::vector<job_id>();
    if (running.empty())
      return false;
    context_.out.line(std::string("leaving cancels job") + (running.size() == 1 ? " " : "s ") +
                      list_of({running.begin(), running.end()}) +
                      ", which this console hosts; quit again to do so");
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
  refuse_metrics_unless(!supervisor, given);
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
          .parameters = {metrics_option()},
          .perform = perform_console,
          .in_console = false};
}

} // namespace troupe
