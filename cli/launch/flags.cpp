#include "cli/launch/flags.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <set>

namespace troupe {
namespace {

using flag_values = std::map<std::string, std::vector<std::string>>;

const std::vector<parameter>& known_flags() {
  static const std::vector<parameter> all = {
      {"--nproc-per-node", "N", "workers on a node: a number (default 1), cpu, gpu or auto"},
      {"--nnodes", "N|MIN:MAX", "nodes (default 1)"},
      {"--max-restarts", "N", "how often all start again after a failure (default 0)"},
      {"--standby", "", "keep interpreters that have imported torch, for a faster restart"},
      {"--shutdown-timeout", "TIME", "from asking workers to end until killing them (default 30s)"},
      {"--backend", "NAME", "torch (default), tensorflow or horovod"},
      {"--init-method", "env|tcp", "make torch's process group before the script's first line"},
      {"--gpus-per-worker", "N", "give each worker GPUs, and set CUDA_VISIBLE_DEVICES"},
      {"--own-gpus-only", "", "hide those of the node's other workers"},
      {"--supervisor", "HOST:PORT", "submit to this cluster (or TROUPE_SUPERVISOR)"},
      {"--config-file", "FILE", "the cluster's settings"},
      {"--detach", "", "submit, print the job's number and return"},
      {"--module", "", "or -m: SCRIPT is a module, as for python -m"},
      {"--no-python", "", "SCRIPT is a program"},
      {"--run-path", "", "SCRIPT is a Python file, whatever else is said"},
      {"--log-dir", "DIR", "where redirected output goes (default: a temporary folder)"},
      {"--redirects", "WHICH", "or -r: to files; 1 stdout, 2 stderr, 3 both, or 0:1,1:2 by rank"},
      {"--tee", "WHICH", "or -t: to files, and with a prefix to the terminal"},
      {"--local-ranks-filter", "LIST", "the only ranks whose output is shown"},
      {"--duplicate-stdout-filters", "LIST", "copy teed lines with one of these texts to a file"},
      {"--duplicate-stderr-filters", "LIST", "the same for standard error"},
      {"--virtual-local-rank", "", "each worker sees one GPU, and has LOCAL_RANK 0"},
      {"--node-rank", "N", "this node's place; node 0 hosts the supervisor"},
      {"--master-addr", "HOST", "node 0 (default 127.0.0.1)"},
      {"--master-port", "PORT", "where nodes meet (default 29500), and MASTER_PORT"},
      {"--local-addr", "HOST", "how the other nodes reach this one"},
      {"--standalone", "", "use this node alone, and make up a run id"},
      {"--rdzv-backend", "NAME", "static (default) or c10d, which needs no --node-rank"},
      {"--rdzv-endpoint", "HOST:PORT", "where nodes meet; its owner hosts the supervisor"},
      {"--rdzv-id", "ID", "the same on all nodes of a job; TORCHELASTIC_RUN_ID"},
      {"--rdzv-conf", "KEY=VALUE,...", "torchrun's, such as join_timeout or last_call_timeout"},
      {"--role", "NAME", "ROLE_NAME"},
      {"--signals-to-handle", "LIST", "more signals that end the job, such as SIGUSR1"},
      {"--monitor-interval", "SECONDS", "any; an exit is seen at once"},
      {"--start-method", "NAME", "any; each worker is a new program"},
      {"--event-log-handler", "NAME", "console prints the job's events"},
      {"--logs-specs", "NAME", "any; logs are laid out as by torchrun's default"},
      {"--numa-binding", "MODE", "any; workers are not bound"}};
  return all;
}

bool is_own_flag(const parameter* flag) {
  static const std::set<std::string> own = {
      "--standby",     "--shutdown-timeout", "--backend",
      "--init-method", "--gpus-per-worker",  "--own-gpus-only",
      "--supervisor",  "--config-file",      "--detach"};
  return own.contains(flag->name);
}

[[noreturn]] void refuse_usage(const std::string& problem) {
  throw input_error("launch: " + problem + " (see launch --help)");
}

const parameter& find_flag(const std::string& spelt) {
  static const std::map<std::string, std::string> short_forms = {
      {"-m", "--module"}, {"-r", "--redirects"}, {"-t", "--tee"}};
  auto name = short_forms.contains(spelt) ? short_forms.at(spelt) : spelt;
  std::ranges::replace(name, '_', '-');
  std::vector<std::string> names;
  std::vector<const parameter*> longer;
  for (const auto& flag : known_flags()) {
    if (flag.name == name)
      return flag;
    if (flag.name.starts_with(name))
      longer.push_back(&flag);
    names.push_back(flag.name);
  }
  if (longer.empty())
    refuse_usage("unknown option " + in_quotes(spelt) + did_you_mean(name, names));
  // What torchrun can cut short keeps its meaning.
  if (!std::ranges::all_of(longer, is_own_flag))
    std::erase_if(longer, is_own_flag);
  if (longer.size() > 1)
    refuse_usage(in_quotes(spelt) + " could be " + longer[0]->name + " or " + longer[1]->name);
  return *longer.front();
}

void add_defaults(flag_values& values) {
  for (const auto& flag : known_flags()) {
    auto variable = "PET_" + flag.name.substr(2);
    for (char& letter : variable)
      letter = letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
    const char* set = std::getenv(variable.c_str());
    const std::string value = set != nullptr ? set : "";
    if (!value.empty() && (!flag.value.empty() || value != "0"))
      values.try_emplace(flag.name, std::vector{value});
  }
}

} // namespace

std::vector<parameter> launch_parameters() {
  std::vector<parameter> shown = {{"SCRIPT", "", "what each worker runs"},
                                  {"ARGS", "", "all that follows, for the script", true}};
  std::ranges::copy(known_flags(), std::back_inserter(shown));
  return shown;
}

std::optional<invocation> parse_launch(const std::vector<std::string>& words) {
  flag_values values;
  auto word = words.begin() + 1;
  while (word != words.end() && word->starts_with('-')) {
    const auto& given = *word++;
    if (given == "--")
      break;
    if (given == "--help" || given == "-h")
      return std::nullopt;
    const auto name = given.substr(0, given.starts_with("--") ? given.find('=') : 2);
    const auto& flag = find_flag(name);
    auto attached = given.substr(name.size());
    if (flag.value.empty() && !attached.empty())
      refuse_usage(flag.name + " takes no value");
    if (flag.value.empty() || !attached.empty())
      values[flag.name] = {attached.erase(0, attached.starts_with('=') ? 1 : 0)};
    else if (word == words.end() || word->starts_with("--"))
      refuse_usage(flag.name + " needs a value");
    else
      values[flag.name] = {*word++};
  }
  if (word == words.end())
    refuse_usage("SCRIPT is missing");
  values["SCRIPT"] = {*word++};
  if (word != words.end() && *word == "--")
    ++word;
  values["ARGS"] = {word, words.end()};
  values["WORDS"] = words;
  add_defaults(values);
  return invocation("launch", std::move(values));
}

} // namespace troupe
