#include "cli/session/python_job.hpp"

#include "base/installation.hpp"
#include "base/run_program.hpp"
#include "base/small_files.hpp"
#include "base/text.hpp"
#include "cli/session/users_setup.hpp"
#include "config/job_settings.hpp"
#include "config/key_table.hpp"

#include <cstring>
#include <deque>
#include <set>

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr size_t most_source_bytes = size_t{16} << 20U;

/// A folder with more entries than this holds data, and the rest of it is not looked at.
constexpr int most_entries_in_folder = 2'000;
constexpr int most_entries = 100'000;

bool can_hold_modules(const fs::path& folder) {
  std::error_code ignored;
  return folder.filename().string().find_first_of(".- ") == std::string::npos &&
         !exists(folder / "pyvenv.cfg", ignored) && !exists(folder / "conda-meta", ignored);
}

/// The nearest come first. A worker checks that modules beyond the limits have not changed.
void read_modules(const fs::path& root, std::map<std::string, std::string>& sources) {
  size_t bytes = 0;
  int entries = 0;
  for (std::deque folders{root}; !folders.empty() && entries < most_entries; folders.pop_front()) {
    std::error_code error;
    const int last = entries + most_entries_in_folder;
    for (fs::directory_iterator entry(folders.front(), error), end;
         entry != end && entries++ < last; entry.increment(error)) {
      const auto& path = entry->path();
      if (entry->is_directory(error) && can_hold_modules(path))
        folders.push_back(path);
      else if (path.extension() == ".py" && entry->is_regular_file(error) &&
               entry->file_size(error) <= most_source_bytes - bytes)
        if (auto text = read_small_file(path))
          bytes += sources.emplace(path, std::move(*text)).first->second.size();
    }
  }
}

void require_package(const std::string& python, const std::string& module) {
  // Importing torch would take seconds.
  const auto script = "import importlib.util as u; u.find_spec('" + module + "').name";
  if (run_to_end({python, "-c", script}, "", std::chrono::seconds(20)).status.value_or(0) != 0)
    throw input_error(printable(python) + " cannot import " + module + "; install " +
                      (module == "torch" ? module : "troupe-train") +
                      " there with pip, or name another Python in PYTHON_EXEC");
}

} // namespace

python_program read_python_program(const std::vector<std::string>& arguments) {
  const auto& name = arguments.front();
  std::error_code error;
  const auto script = fs::canonical(name, error);
  const auto size = error ? 0 : fs::file_size(script, error);
  if (size > most_source_bytes && !error)
    throw input_error("the script " + printable(name) + " is larger than 16 MiB");
  const auto text = error ? std::nullopt : read_small_file(script);
  if (!text)
    throw input_error("cannot read the script " + printable(name) + ": " +
                      (error ? error.message() : std::strerror(errno)));
  python_program program{.interpreter = fs::absolute(users_python()).lexically_normal(),
                         .folder = fs::current_path(),
                         .arguments = arguments,
                         .environment = users_environment(),
                         .sources = {{script, *text}},
                         .script = script};
  read_modules(script.parent_path(), program.sources);
  // A checkout has the package beside its programs. With pip, Python finds it by itself.
  const auto own = installation_root() / "python";
  const bool is_checkout = exists(own / "troupe", error);
  if (is_checkout) {
    auto& search = program.environment["PYTHONPATH"];
    search = own.string() + (search.empty() ? "" : ":" + search);
  }
  require_package(program.interpreter, is_checkout ? "torch" : "troupe._core");
  return program;
}

setting_list python_settings(python_program& program, const setting_list& given) {
  static const std::set<std::string> allowed{"workers",
                                             "min-workers",
                                             "cpus",
                                             "gpus",
                                             "device",
                                             "threads",
                                             "seed",
                                             "exact",
                                             "shards",
                                             "step-timeout",
                                             "prepare-timeout",
                                             "cancel-grace",
                                             "max-tries",
                                             "max-skipped",
                                             "log-every",
                                             "checkpoint-every",
                                             "checkpoint-interval",
                                             "keep-checkpoints",
                                             "checkpoints",
                                             "shard-optimizer",
                                             "balance",
                                             "holder-timeout"};
  // A script may download and prepare its data before it makes its `Job`.
  setting_list settings{{"job.model", fs::path(program.script).filename(), "the script", "/"},
                        {"job.program", program.interpreter, "the script", "/"},
                        {"job.prepare-timeout", "2h", "the script", "/"}};
  settings.insert(settings.end(), given.begin(), given.end());
  const auto job = parse_job(settings);
  for (const auto& each : given)
    if (!each.key.starts_with("job.") || !allowed.contains(each.key.substr(4)))
      refuse_setting(each, each.key +
                               " cannot apply to a Python script, which decides that itself; "
                               "give the script an argument, after its name");
  program.environment.emplace("PYTHONHASHSEED", std::to_string(job.seed % (uint64_t{1} << 32U)));
  return settings;
}

} // namespace troupe
