#include "cli/console/command_history.hpp"

#include <unistd.h>

namespace troupe {

command_history::command_history(std::filesystem::path file)
    : file_(std::move(file)), own_(load()) {}

command_history::list command_history::load() const {
  constexpr int most_commands = 1000;
  list commands(::history_init(), ::history_end);
  if (!commands)
    throw std::bad_alloc();
  HistEvent event{};
  ::history(commands.get(), &event, H_SETSIZE, most_commands);
  ::history(commands.get(), &event, H_SETUNIQUE, 1);
  ::history(commands.get(), &event, H_LOAD, file_.c_str());
  return commands;
}

void command_history::add(const std::string& line) {
  if (line.find_first_not_of(" \t") == std::string::npos)
    return;
  HistEvent event{};
  ::history(own_.get(), &event, H_ENTER, line.c_str());
  // Read anew, for what other consoles have added, and replaced in one go.
  const auto shared = load();
  ::history(shared.get(), &event, H_ENTER, line.c_str());
  const auto draft = file_.string() + "." + std::to_string(::getpid());
  if (::history(shared.get(), &event, H_SAVE, draft.c_str()) < 0 ||
      ::rename(draft.c_str(), file_.c_str()) != 0)
    ::unlink(draft.c_str());
}

} // namespace troupe
