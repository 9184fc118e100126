#include "cli/launch/run_logs.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <fstream>

namespace troupe {

namespace fs = std::filesystem;

// To torchrun, /dev/null as the folder means that no logs are kept.
run_logs::run_logs(const script_terms& terms)
    : temporary_(terms.log_folder.empty() || terms.log_folder == "/dev/null") {
  const auto parent = absolute(temporary_ ? fs::temp_directory_path() : fs::path(terms.log_folder));
  auto name = temporary_ ? "troupe-launch" : terms.run_id;
  std::ranges::replace(name, '/', '_');
  std::string path = parent / (name + "_XXXXXX");
  std::error_code error;
  create_directories(parent, error);
  if (!error && ::mkdtemp(path.data()) == nullptr)
    error.assign(errno, std::generic_category());
  if (error)
    throw input_error("cannot make a folder for logs in " + printable(parent.string()) + ": " +
                      error.message());
  folder_ = path;
}

void run_logs::add_event(const std::string& json) const {
  if (!temporary_)
    std::ofstream(folder_ / "events.jsonl", std::ios::app) << json << '\n';
}

std::optional<fs::path> run_logs::close() const {
  if (!temporary_)
    return {};
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder_, error), end; !error && entry != end;
       entry.increment(error))
    if (!entry->is_directory(error))
      return folder_;
  fs::remove_all(folder_, error);
  return {};
}

} // namespace troupe
