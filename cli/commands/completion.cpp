#include "cli/console/completion.hpp"

#include "cli/commands/table.hpp"
#include "cli/session/session.hpp"
#include "cli/shell_words.hpp"

namespace troupe {
namespace {

constexpr std::string_view completion_script =
#include "completion_script.inc"
    ;

int perform_completion(session& context, const invocation& given) {
  if (given.has("--line")) {
    const completion_scope scope{
        .cluster = [&](const invocation& typed) { return context.connect(typed); }};
    for (const auto& each : complete(given.text("--line"), scope))
      context.out.line(each.rest);
    return exit_done;
  }
  context.out.lines(completion_script);
  if (!context.program.empty())
    context.out.line("complete -o nospace -F _troupe -- " +
                     quote_word(std::filesystem::path(context.program).filename().string()));
  return exit_done;
}

} // namespace

command completion_command() {
  return {.name = "completion",
          .summary = "Prints the script with which bash completes these commands.",
          .example = "completion > ~/.local/share/bash-completion/completions/troupe",
          .parameters = {{"--line", "TEXT", "for that script: print the ways to go on with TEXT"}},
          .perform = perform_completion,
          .in_console = false};
}

} // namespace troupe
