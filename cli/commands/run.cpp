#include "base/errors.hpp"
#include "cli/commands/table.hpp"
#include "cli/session/detach.hpp"
#include "cli/session/python_job.hpp"
#include "cli/session/session.hpp"
#include "cli/session/slurm_run.hpp"
#include "cli/shell_words.hpp"
#include "config/key_table.hpp"

#include <cstdlib>

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr const char* job_or_script = "JOB.ini|SCRIPT.py";

/// A job whose settings have been checked.
struct job_request {
  job_request(const invocation& given, const std::string& program)
      : new_folder(!given.has("--out")), resume(given.has("--resume")) {
    if (given.has("SCRIPT"))
      python = read_python_program(given.all("SCRIPT"));
    else
      settings = read_settings(given.text(job_or_script));
    python.standby = given.has("--standby");
    if (python.standby && !python.exists())
      throw input_error("--standby is for Python scripts; other workers have nothing to import");
    if (!program.empty() && !python.exists())
      settings.insert(settings.begin(), {"job.program", program, "this program", "/"});
    if (!python.exists())
      add_own_folder();
    for (const auto& assignment : given.all("--set"))
      settings.push_back(parse_override(assignment));
    if (given.has("--workers"))
      settings.push_back({"job.workers", given.text("--workers"), "--workers", fs::current_path()});
    if (python.exists())
      settings = python_settings(python, settings);
    parse_job(settings);
    if (!new_folder && given.text("--out").empty())
      throw input_error("--out is empty; name a folder, or leave it out to get a new one in runs/");
    if (resume && new_folder)
      throw input_error("--resume needs --out, to name the run that it goes on with");
    out = fs::absolute(new_folder ? "runs" : given.text("--out"));
  }

  /// It comes last, since errors name the file of the first setting.
  void add_own_folder() {
    if (find_setting(settings, "job.folder") == nullptr)
      settings.push_back({"job.folder", fs::current_path(), "this folder", "/"});
  }

  job_id operator()(client& calls) const {
    return calls.submit(settings, out, new_folder, resume, python);
  }

  setting_list settings;
  python_program python;
  bool new_folder;
  bool resume;
  fs::path out;
};

/// Makes a `scale` command that works as typed: in a console, or in a shell like this one.
std::function<std::string(int)> scale_hint(const session& context, const connection& cluster,
                                           job_id job) {
  auto typed = context.style_for(cluster);
  // The other terminal may lack the variable that names a cluster.
  if (context.console == nullptr && !cluster.is_hosted())
    typed.after = " --supervisor " + quote_word(typed.supervisor);
  const std::string lead = context.console != nullptr ? "try: " : "try in another terminal: ";
  return [=](int workers) {
    return lead + typed("scale " + std::to_string(job) + " " +
                        std::to_string(std::min(workers + 2, max_workers)));
  };
}

std::unique_ptr<job_follower> announce_and_follow(session& context, connection& cluster,
                                                  job_id job) {
  const auto name = "job " + std::to_string(job);
  context.out.line(name + " writes to " + cluster.calls().status(job).out);
  const bool in_console = context.console != nullptr;
  return std::make_unique<job_follower>(cluster.calls(), job, context.out,
                                        follow_options{.from_start = true,
                                                       .prefix = in_console ? name + ": " : "",
                                                       .hint = scale_hint(context, cluster, job),
                                                       .shows_output = true});
}

int run_in_console(session& context, const invocation& given, const job_request& submit) {
  const auto cluster = context.connect(given);
  const auto job = submit(cluster->calls());
  if (given.has("--detach")) {
    context.out.line(std::to_string(job));
    return exit_done;
  }
  return context.keep_following(job, announce_and_follow(context, *cluster, job));
}

void save_when_warned(const std::stop_token& stop, screen& out, client& calls, job_id job) {
  while (sleep_unless_stopped(stop, std::chrono::milliseconds(200))) {
    try {
      if (take_warning_signal())
        out.notice("on a signal, wrote " + calls.checkpoint(job).string());
    } catch (const std::runtime_error& error) {
      out.notice(error.what());
    }
  }
}

int run_in_foreground(session& context, connection& cluster, const job_request& submit) {
  const auto stop = context.signals.token();
  if (stop.stop_requested())
    return exit_cancelled;
  const auto job = submit(cluster.calls());
  const auto follower = announce_and_follow(context, cluster, job);
  const std::jthread on_warning(save_when_warned, std::ref(context.out), std::ref(cluster.calls()),
                                job);
  if (!follower->wait(stop)) {
    // Ctrl-C comes from someone who will not wait for a stuck worker; SIGTERM may be a time limit.
    const bool patient = context.signals.terminated();
    context.out.notice(
        "cancelling job " + std::to_string(job) + " after a checkpoint" +
        (patient ? ""
         : cluster.is_hosted()
             ? "; Ctrl-C again leaves at once, and loses the steps since the last one"
             : "; Ctrl-C again leaves it to that"));
    cluster.calls().cancel(job, patient);
  }
  const int status = *follower->wait({});
  cluster.outlast_hosted_jobs(context.out, stop);
  return status;
}

int perform_run(session& context, const invocation& given) {
  const job_request submit(given, context.program);
  const auto choice = read_cluster_choice(given, context.console == nullptr);
  refuse_metrics_unless(context.console == nullptr && !choice.supervisor, given);
  if (context.console != nullptr)
    return run_in_console(context, given, submit);
  ignore_warning_signals();
  const auto& settings = choice.plan.settings;
  const auto train = [&](connection& cluster) {
    return run_in_foreground(context, cluster, submit);
  };
  if (const auto task = choice.supervisor ? std::nullopt : read_slurm_task(std::getenv)) {
    if (given.has("--detach"))
      throw input_error("--detach cannot work under srun, which kills what outlives its tasks");
    return run_as_slurm_task(context, *task, settings, train);
  }
  if (!given.has("--detach")) {
    const auto stop = context.signals.token();
    auto cluster = choice.supervisor ? connection(*choice.supervisor, settings)
                                     : connection(settings, context.out, stop);
    return train(cluster);
  }
  const auto job = choice.supervisor ? submit(connection(*choice.supervisor, settings).calls())
                                     : host_in_background(context, settings, submit);
  context.out.line(std::to_string(job));
  return exit_done;
}

} // namespace

command run_command() {
  return {"run",
          "Trains on the named cluster, or else on this machine.",
          "run config/fashion-mnist.ini --workers 2 --set optimizer.lr=3e-4",
          {{.name = job_or_script,
            .help = "the job's settings; or a script, and after it its own arguments",
            .may_be_script = true},
           {"--workers", "N", "the number of workers, or auto; wins over job.workers"},
           {"--set", "SECTION.KEY=VALUE", "wins over the file; can be repeated"},
           {"--out", "DIR", "where the results go (default: a new folder in runs/)"},
           {"--resume", "", "go on from the newest checkpoint in --out, if there is one"},
           {"--standby", "", "keep an interpreter on each node that has done a script's imports"},
           {"--detach", "", "print the job's number and return"},
           metrics_option()},
          perform_run};
}

} // namespace troupe
