#include "cli/cluster/slurm.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "config/values.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

namespace troupe {
namespace {

/// Takes the digits at the start of `rest`; none if there is no number.
std::optional<int64_t> take_number(std::string_view& rest) {
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
  rest.remove_prefix(static_cast<size_t>(end - rest.data()));
  return error == std::errc() ? std::optional<int64_t>(value) : std::nullopt;
}

bool take_sign(std::string_view& rest, std::string_view sign) {
  const bool found = rest.starts_with(sign);
  rest.remove_prefix(found ? sign.size() : 0);
  return found;
}

class node_list_reader {
public:
  explicit node_list_reader(std::string_view list) : list_(list), rest_(list) {}

  std::vector<std::string> all() {
    std::vector<std::string> names;
    do {
      const auto more = pattern();
      names.insert(names.end(), more.begin(), more.end());
      require(names.size() <= max_workers && !names.back().empty());
    } while (take_sign(rest_, ","));
    return names;
  }

private:
  void require(bool holds) const {
    if (!holds)
      throw input_error("Slurm's node list " + in_quotes(list_) + " is not a list of 1 to " +
                        std::to_string(max_workers) + " names, such as n[1-4,7]");
  }

  /// Up to the next comma outside brackets.
  std::vector<std::string> pattern() {
    std::vector<std::string> names{""};
    while (!rest_.empty() && rest_[0] != ',') {
      const auto endings = take_sign(rest_, "[") ? ranges() : std::vector{literal()};
      require(names.size() * endings.size() <= max_workers);
      std::vector<std::string> longer;
      for (const auto& start : names)
        for (const auto& ending : endings)
          longer.push_back(start + ending);
      names = std::move(longer);
    }
    return names;
  }

  std::string literal() {
    std::string text(rest_.substr(0, rest_.find_first_of(",[]")));
    require(!text.empty());
    rest_.remove_prefix(text.size());
    return text;
  }

  std::vector<std::string> ranges() {
    std::vector<std::string> numbers;
    do {
      const auto length_before = rest_.size();
      const auto first = take_number(rest_);
      const auto width = length_before - rest_.size();
      const auto last = take_sign(rest_, "-") ? take_number(rest_) : first;
      require(first && last && *first <= *last &&
              std::ssize(numbers) + *last - *first < max_workers);
      for (auto number = *first; number <= *last; ++number) {
        const auto digits = std::to_string(number);
        numbers.push_back(std::string(width - std::min(width, digits.size()), '0') + digits);
      }
    } while (take_sign(rest_, ","));
    require(take_sign(rest_, "]"));
    return numbers;
  }

  std::string_view list_;
  std::string_view rest_;
};

/// One node's entry in a list such as `2(x3),1`.
int count_for_node(const setting& given, int64_t node) {
  std::string_view rest = given.value;
  do {
    const auto count = take_number(rest);
    const auto repeats = take_sign(rest, "(x") ? take_number(rest) : 1;
    take_sign(rest, ")");
    if (!count || !repeats || *count < 1 || *count > max_workers)
      break;
    node -= *repeats;
    if (node < 0)
      return static_cast<int>(*count);
  } while (take_sign(rest, ","));
  refuse_value(given, "a count for each node, such as 2(x3),1");
}

} // namespace

std::vector<std::string> expand_node_list(std::string_view list) {
  return node_list_reader(list).all();
}

std::string slurm_task::agent_name() const {
  return nodes[static_cast<size_t>(node)] +
         (local_tasks > 1 ? "." + std::to_string(local_task) : "");
}

std::optional<slurm_task> read_slurm_task(const variable_lookup& lookup) {
  const auto variable = [&](const char* name) {
    const char* value = lookup(name);
    return setting{name, value != nullptr ? value : "", "Slurm's variables"};
  };
  const auto has = [&](const char* name) { return !variable(name).value.empty(); };
  const auto number = [&](const char* name, int min, int max) {
    return static_cast<int>(as_integer(variable(name), min, max));
  };
  // The batch step and salloc's shell have ids from here up. Under --pty, only one task has a
  // terminal to start troupe from.
  constexpr uint64_t first_special_step = 0xfffffff0;
  if (!has("SLURM_JOB_ID") || !has("SLURM_STEP_ID") || !has("SLURM_STEP_NUM_TASKS") ||
      has("SLURM_PTY_PORT") || variable("SLURM_STEP_ID").value.starts_with('-') ||
      as_unsigned(variable("SLURM_STEP_ID")) >= first_special_step)
    return std::nullopt;

  slurm_task me;
  me.step = variable("SLURM_JOB_ID").value + "." + variable("SLURM_STEP_ID").value;
  // A requeued job has its ids again, and clusters that share a home count on their own.
  for (const char* name : {"SLURM_RESTART_COUNT", "SLURM_CLUSTER_NAME"})
    me.step += has(name) ? "-" + variable(name).value : "";
  me.tasks = number("SLURM_STEP_NUM_TASKS", 1, max_workers);
  me.task = number("SLURM_PROCID", 0, me.tasks - 1);
  me.nodes = expand_node_list(variable("SLURM_STEP_NODELIST").value);
  me.node = number("SLURM_NODEID", 0, static_cast<int>(me.nodes.size()) - 1);
  me.local_tasks = count_for_node(variable("SLURM_STEP_TASKS_PER_NODE"), me.node);
  me.local_task = number("SLURM_LOCALID", 0, me.local_tasks - 1);

  constexpr int most_cpus = 1 << 20;
  if (has("SLURM_CPUS_ON_NODE"))
    me.cpus = milli{1000} * number("SLURM_CPUS_ON_NODE", 1, most_cpus) / me.local_tasks;
  if (has("SLURM_CPUS_PER_TASK"))
    me.cpus = std::min(milli{1000} * number("SLURM_CPUS_PER_TASK", 1, most_cpus),
                       me.cpus.value_or(INT64_MAX));
  // Where Slurm does not hide devices, a step without GPUs can see those of other jobs.
  me.has_gpus = has("CUDA_VISIBLE_DEVICES") || has("SLURM_STEP_GPUS");
  return me;
}

std::vector<std::vector<std::string>> deal_gpus(const std::vector<std::vector<std::string>>& seen) {
  std::vector<std::vector<std::string>> hands(seen.size());
  std::set<std::string> dealt;
  for (size_t before = SIZE_MAX; std::exchange(before, dealt.size()) != dealt.size();)
    for (size_t task = 0; task < seen.size(); ++task) {
      const auto free =
          std::ranges::find_if(seen[task], [&](const auto& id) { return !dealt.contains(id); });
      if (free != seen[task].end())
        hands[task].push_back(*dealt.insert(*free).first);
    }
  return hands;
}

} // namespace troupe
