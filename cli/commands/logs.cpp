#include "cli/commands/table.hpp"
#include "cli/display/json_line.hpp"
#include "cli/display/line_joiner.hpp"
#include "cli/session/session.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <sstream>

namespace troupe {
namespace {

/// Prints whole lines, so that those of different ranks do not run into each other.
class log_printer {
public:
  log_printer(screen& out, bool with_ranks, bool as_json)
      : out_(out), with_ranks_(with_ranks), as_json_(as_json) {}

  void print(const output_chunk& chunk) {
    auto& stream = streams_[{chunk.rank, chunk.is_error}];
    if (chunk.after_gap)
      show(chunk.rank, stream.finish("") + "[troupe: some output is left out here]\n");
    show(chunk.rank, stream.add(chunk.text, ""));
  }

  void finish() {
    for (auto& [source, stream] : streams_)
      show(source.first, stream.finish(""));
  }

private:
  void show(int rank, const std::string& text) {
    const auto prefix = !with_ranks_ || rank == output_chunk::from_troupe ? ""
                        : rank == output_chunk::unranked                  ? "[no rank] "
                                                         : fmt::format("[rank {}] ", rank);
    std::string shown;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      // Of a progress bar, only the latest state.
      line.erase(line.find_last_not_of('\r') + 1);
      line.erase(0, line.rfind('\r') + 1);
      shown += as_json_ ? json_line({{"rank", rank >= 0 ? nlohmann::ordered_json(rank) : nullptr},
                                     {"text", line}})
                        : prefix + line;
      shown += '\n';
    }
    out_.lines(shown);
  }

  screen& out_;
  bool with_ranks_;
  bool as_json_;
  std::map<std::pair<int, bool>, line_joiner> streams_;
};

/// A restarted supervisor has forgotten what was printed before, but the files have it.
std::string hint_at_files(const job_status& job) {
  const auto folder = std::filesystem::path(job.out) / "logs";
  std::error_code unreadable;
  const bool is_empty = job.is_script || std::filesystem::is_empty(folder, unreadable);
  return is_empty || unreadable ? "" : " in the supervisor's memory; see " + folder.string();
}

int perform_logs(session& context, const invocation& given) {
  const auto rank =
      given.has("--rank") ? static_cast<int>(given.integer("--rank", 0, max_workers - 1)) : -1;
  const auto stop = context.signals.token();
  const auto cluster = context.connect(given);
  const auto job = context.choose_job(*cluster, given);
  log_printer printer(context.out, rank < 0, given.has("--json"));
  bool printed = false;
  const auto print = [&](const output_chunk& chunk) {
    printed = true;
    printer.print(chunk);
  };
  cluster->calls().read_logs(job, rank, given.has("--follow"), print, stop);
  printer.finish();
  context.out.require_written();
  if (!printed && !stop.stop_requested())
    context.out.notice(fmt::format("job {} has no output{}{}", job,
                                   rank < 0 ? "" : fmt::format(" from a rank {}", rank),
                                   hint_at_files(cluster->calls().status(job))));
  return stop.stop_requested() ? exit_cancelled : exit_done;
}

} // namespace

command logs_command() {
  return {"logs",
          "Prints the latest output of a job's workers, from all nodes.",
          "logs 1 --rank 0 -f",
          {job_operand(),
           {"--rank", "R", "only this rank's, with no prefix"},
           {.name = "--follow", .help = "or -f: go on until the job ends", .letter = 'f'},
           {"--json", "", "print each line as JSON"}},
          perform_logs};
}

} // namespace troupe
