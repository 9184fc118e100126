#include "config/job_settings.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "config/key_table.hpp"
#include "config/values.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <numeric>
#include <sstream>

namespace troupe {
namespace {

using namespace std::chrono_literals;

// Far beyond any real job, and far enough from the end of 64 bits to add and round safely.
constexpr int64_t max_steps = 1'000'000'000'000'000;
constexpr int64_t max_epochs = 1'000'000'000;
constexpr int64_t max_batch = 1'000'000'000;

int as_count(const setting& given, int max) {
  return static_cast<int>(as_integer(given, 1, max));
}

std::optional<int> as_count_or_auto(const setting& given, int max) {
  return is_word(given, "auto") ? std::nullopt : std::optional(as_count(given, max));
}

int64_t as_length(const setting& given) {
  return is_word(given, "endless") ? endless_steps : as_integer(given, 1, max_steps);
}

milli as_milli(const setting& given) {
  const double amount = as_number(given, 0, 4096);
  if (amount > 0 && amount < 0.001)
    refuse_value(given, "0 or at least 0.001");
  // Rounding down lets three workers of 0.3333 share one device.
  return static_cast<milli>(std::floor(amount * 1000 + 1e-6));
}

std::optional<milli> as_gpus(const setting& given) {
  if (is_word(given, "auto"))
    return std::nullopt;
  const milli amount = as_milli(given);
  if (amount > 1000 && amount % 1000 != 0)
    refuse_value(given, "a fraction of one GPU or a whole number of them");
  return amount;
}

double as_below_one(const setting& given) {
  const double number = as_number(given, 0, 1);
  if (number == 1)
    refuse_value(given, "less than 1");
  return number;
}

double as_positive(const setting& given) {
  const double number = as_number(given, 0, any_finite);
  if (number == 0)
    refuse_value(given, "more than 0");
  return number;
}

/// A list, with commas or spaces between its items.
std::vector<std::string> as_words(const setting& given) {
  auto text = given.value;
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

std::vector<tower_setting> as_towers(const setting& given) {
  auto pairs = given;
  std::ranges::replace(pairs.value, '=', ' ');
  const auto words = as_words(pairs);
  const auto refuse = [&] {
    refuse_value(given, "two or more towers, each once and with its number of workers, as in "
                        "\"image=2, text=1\"");
  };
  if (words.size() % 2 != 0 || words.size() == 2)
    refuse();
  std::vector<tower_setting> towers;
  int total = 0;
  for (size_t word = 0; word < words.size(); word += 2) {
    const auto& [name, count] = std::tie(words[word], words[word + 1]);
    auto& tower = towers.emplace_back(tower_setting{name, 0});
    const auto* end = count.data() + count.size();
    if (std::from_chars(count.data(), end, tower.workers).ptr != end || tower.workers < 1 ||
        std::ranges::count(towers, name, &tower_setting::name) > 1)
      refuse();
    if (tower.workers > max_workers - total)
      refuse_value(given, "for at most " + std::to_string(max_workers) + " workers");
    total += tower.workers;
  }
  return towers;
}

/// `words` are in the order of the enumerators.
template <class Enum>
Enum as_enum(const setting& given, const std::vector<std::string>& words) {
  return static_cast<Enum>(as_choice(given, words));
}

real_kind as_real_kind(const setting& given) {
  return as_enum<real_kind>(given, {"float32", "bfloat16"});
}

step_range as_traced_steps(const setting& given) {
  constexpr int64_t most_steps = 20;
  if (given.value.empty())
    return {};
  const auto* end = given.value.data() + given.value.size();
  step_range steps{0, 0};
  const auto* next = std::from_chars(given.value.data(), end, steps.first).ptr;
  if (next != end && *next == '-')
    next = std::from_chars(next + 1, end, steps.last).ptr;
  else
    steps.last = steps.first;
  if (next != end || steps.first < 1 || steps.last < steps.first ||
      steps.last - steps.first >= most_steps)
    refuse_value(given, "a step from 1 on, or up to " + std::to_string(most_steps) +
                            " steps as in \"100-104\"");
  return steps;
}

/// Its refusals do not repeat the value, which may hold a password.
std::string as_store(const setting& given) {
  const std::string_view place = given.value;
  const auto scheme = place.find("://");
  // A mistyped address must not become a folder on a disk that is about to go away.
  const bool is_address = scheme != place.npos || place.find(':') < place.find('/') ||
                          place.starts_with("s3//") || place.starts_with("s3;");
  if (!is_address)
    return as_path(given);
  if (!place.starts_with("s3://"))
    refuse_setting(given, given.key + " must be s3://bucket/prefix or a folder; name another "
                                      "server that speaks S3 in AWS_ENDPOINT_URL");
  const auto rest = place.substr(scheme + 3);
  if (const auto bucket = rest.substr(0, rest.find('/'));
      bucket.empty() || bucket.find_first_of("@:") != bucket.npos)
    refuse_setting(given, given.key + " must be s3://bucket/prefix; credentials and the server's "
                                      "address belong in the AWS_* variables");
  return given.value;
}

std::vector<key_rule> job_rules(job_settings& job, setting_list& options) {
  using in = const setting&;
  return {
      {"job.model",
       [&](in s) {
         job.model = s.value;
         job.script = s.value.find_first_of("./") == std::string::npos ? "" : as_path(s);
       }},
      {"job.init", [&](in s) { job.init = as_path(s); }},
      {"job.init-skip", [&](in s) { job.init_skip = as_words(s); }},
      {"job.program", [&](in s) { job.program = as_path(s); }},
      {"job.folder", [&](in s) { job.folder = as_path(s); }},
      {"job.workers", [&](in s) { job.workers = as_count_or_auto(s, max_workers); }},
      {"job.min-workers", [&](in s) { job.min_workers = as_count(s, max_workers); }},
      {"job.tensor-parallel", [&](in s) { job.tensor_parallel = as_count(s, max_workers); }},
      {"job.towers", [&](in s) { job.towers = as_towers(s); }},
      {"job.cpus", [&](in s) { job.cpus = as_milli(s); }},
      {"job.gpus", [&](in s) { job.gpus = as_gpus(s); }},
      {"job.device", [&](in s) { job.device = as_enum<device_kind>(s, {"auto", "cpu", "cuda"}); }},
      {"job.threads", [&](in s) { job.threads = as_count_or_auto(s, 1024); }},
      {"job.steps", [&](in s) { job.steps = as_length(s); }},
      {"job.epochs", [&](in s) { job.epochs = as_integer(s, 1, max_epochs); }},
      {"job.batch", [&](in s) { job.batch = as_integer(s, 1, max_batch); }},
      {"job.micro-batch", [&](in s) { job.micro_batch = as_integer(s, 1, max_batch); }},
      {"job.seed", [&](in s) { job.seed = as_unsigned(s); }},
      {"job.shuffle", [&](in s) { job.shuffle = as_boolean(s); }},
      {"job.exact", [&](in s) { job.exact = as_boolean(s); }},
      {"job.shards", [&](in s) { job.shards = as_count(s, 4096); }},
      {"job.precision", [&](in s) { job.precision = as_real_kind(s); }},
      {"job.wire", [&](in s) { job.wire = as_real_kind(s); }},
      {"job.balance", [&](in s) { job.balance = as_boolean(s); }},
      {"job.shard-optimizer", [&](in s) { job.shard_optimizer = as_boolean(s); }},
      {"job.cuda-graph", [&](in s) { job.cuda_graph = as_boolean(s); }},
      {"job.trace", [&](in s) { job.trace = as_traced_steps(s); }},
      {"job.step-timeout",
       [&](in s) { job.step_timeout = job.hang_timeout = as_duration(s, 1ms); }},
      {"job.prepare-timeout", [&](in s) { job.prepare_timeout = as_duration(s, 1ms); }},
      {"job.cancel-grace", [&](in s) { job.cancel_grace = as_duration(s, 0ms); }},
      {"job.max-tries", [&](in s) { job.max_tries = as_count(s, 1'000'000); }},
      {"job.max-skipped", [&](in s) { job.max_skipped = as_count(s, 1'000'000); }},
      {"job.log-every", [&](in s) { job.log_every = as_integer(s, 1, max_steps); }},
      {"job.eval-every",
       [&](in s) {
         job.eval_every =
             is_word(s, "auto") ? std::nullopt : std::optional(as_integer(s, 0, max_steps));
       }},
      {"job.keep-best", [&](in s) { job.keep_best = as_boolean(s); }},
      {"job.patience", [&](in s) { job.patience = as_integer(s, 0, max_epochs); }},
      {"job.checkpoint-every", [&](in s) { job.checkpoint_every = as_integer(s, 0, max_steps); }},
      {"job.checkpoint-interval", [&](in s) { job.checkpoint_interval = as_duration(s, 0ms); }},
      {"job.keep-checkpoints", [&](in s) { job.keep_checkpoints = as_count(s, 1'000'000); }},
      {"job.checkpoints", [&](in s) { job.checkpoints = as_store(s); }},
      {"job.holder-timeout", [&](in s) { job.holder_timeout = as_duration(s, 1ms); }},
      {"model.*", [&](in s) { options.push_back(s); }},
      {"optimizer.name",
       [&](in s) { job.optimizer.name = as_enum<optimizer_kind>(s, {"sgd", "adamw"}); }},
      {"optimizer.lr", [&](in s) { job.optimizer.lr = as_number(s, 0, any_finite); }},
      {"optimizer.schedule",
       [&](in s) { job.optimizer.schedule = as_enum<schedule_kind>(s, {"constant", "cosine"}); }},
      {"optimizer.warmup-steps",
       [&](in s) { job.optimizer.warmup_steps = as_integer(s, 0, max_steps); }},
      {"optimizer.min-lr", [&](in s) { job.optimizer.min_lr = as_number(s, 0, any_finite); }},
      {"optimizer.weight-decay",
       [&](in s) { job.optimizer.weight_decay = as_number(s, 0, any_finite); }},
      {"optimizer.momentum", [&](in s) { job.optimizer.momentum = as_below_one(s); }},
      {"optimizer.beta1", [&](in s) { job.optimizer.beta1 = as_below_one(s); }},
      {"optimizer.beta2", [&](in s) { job.optimizer.beta2 = as_below_one(s); }},
      {"optimizer.eps", [&](in s) { job.optimizer.eps = as_positive(s); }},
      {"optimizer.clip", [&](in s) { job.optimizer.clip = as_number(s, 0, any_finite); }},
      {"data.train", [&](in s) { job.data.train = as_path(s); }},
      {"data.train-labels", [&](in s) { job.data.train_labels = as_path(s); }},
      {"data.test", [&](in s) { job.data.test = as_path(s); }},
      {"data.test-labels", [&](in s) { job.data.test_labels = as_path(s); }},
      {"data.label-column", [&](in s) { job.data.label_column = s.value; }},
      {"data.skip-columns", [&](in s) { job.data.skip_columns = s.value; }},
      {"data.keep-columns", [&](in s) { job.data.keep_columns = s.value; }},
      {"data.format",
       [&](in s) {
         job.data.format = as_enum<data_format>(s, {"auto", "table", "text", "tokens"});
       }},
      {"data.label-type",
       [&](in s) { job.data.label_type = as_enum<label_kind>(s, {"auto", "classes", "numbers"}); }},
  };
}

void refuse_cluster_keys(const setting_list& settings) {
  for (const auto& given : settings) {
    for (const std::string section :
         {"supervisor", "network", "middleman", "scheduler", "logger"}) {
      if (given.key.starts_with(section + "."))
        refuse_setting(given, "[" + section +
                                  "] describes a cluster, not a job; put it in a file of its own "
                                  "and name that with --config-file");
    }
  }
}

void require_model(const job_settings& job, const setting_list& settings) {
  if (!job.model.empty())
    return;
  // The first setting comes from the job file, if that has any.
  const auto origin = settings.empty() ? "" : settings.front().origin;
  const auto colon = origin.rfind(':');
  throw input_error((colon == origin.npos ? "" : printable(origin.substr(0, colon)) + ": ") +
                    "job.model is missing; put a line such as \"model = mlp\" under [job]");
}

void require_samples(const setting_list& settings, const std::string& samples_key) {
  const auto labels_key = samples_key + "-labels";
  const auto* samples = find_setting(settings, samples_key);
  const auto* labels = find_setting(settings, labels_key);
  const bool has_samples = samples != nullptr && !samples->value.empty();
  const bool has_labels = labels != nullptr && !labels->value.empty();
  if (has_labels && !has_samples)
    refuse_setting(*labels, labels_key + " has no samples; name their file in " + samples_key);
}

/// Any text can be a language model's, so only the job can say that it is a table.
bool wants_table(const job_settings& job) {
  const auto& data = job.data;
  const auto name = canonical_name(data.train);
  const bool named_so = std::ranges::any_of(std::array{".csv", ".tsv", ".csv.gz", ".tsv.gz"},
                                            [&](const char* end) { return name.ends_with(end); });
  return job.model == "mlp" || job.model == "cnn" || (named_so && job.model != "gpt") ||
         !data.label_column.empty() || !data.skip_columns.empty() || !data.keep_columns.empty() ||
         !data.train_labels.empty();
}

int least_full_size(const job_settings& job) {
  const auto weights = part_weights(job);
  return std::reduce(weights.begin(), weights.end());
}

/// Each contradiction needs a value other than the default, so the blamed key is there.
void refuse_contradictions(const job_settings& job, const setting_list& settings) {
  const auto blame = [&](const char* key, const std::string& expected) {
    refuse_value(*find_setting(settings, key), expected);
  };
  if (job.workers && job.min_workers > *job.workers)
    blame("job.min-workers", "at most job.workers (" + std::to_string(*job.workers) + ")");
  if (job.device == device_kind::cuda && job.gpus == 0)
    blame("job.gpus", "more than 0 when job.device is cuda");
  if (job.init.empty() && !job.init_skip.empty())
    blame("job.init-skip", "empty without job.init");
  if (job.eval_every == 0 && (job.keep_best || job.patience > 0))
    blame("job.eval-every", "more than 0 with job.keep-best or job.patience");
  if (job.optimizer.min_lr > job.optimizer.lr)
    blame("optimizer.min-lr", "at most optimizer.lr");
  if (job.workers && *job.workers % job.tensor_parallel != 0)
    blame("job.workers",
          "a multiple of job.tensor-parallel (" + std::to_string(job.tensor_parallel) + ")");
  if (job.exact || job.tensor_parallel > 1 || !job.towers.empty()) {
    const std::string those = " with job.exact, job.tensor-parallel or job.towers";
    if (job.wire != real_kind::float32)
      blame("job.wire", "float32" + those);
    if (job.cuda_graph)
      blame("job.cuda-graph", "false" + those);
  }
  if (job.shard_optimizer && !part_weights(job).empty())
    blame("job.shard-optimizer", "false with job.tensor-parallel or job.towers");
  if (job.towers.empty())
    return;
  if (job.tensor_parallel > 1)
    blame("job.tensor-parallel", "1 with job.towers");
  if (job.exact)
    blame("job.exact", "false with job.towers");
  if (job.micro_batch)
    blame("job.micro-batch", "left out with job.towers, whose loss takes the whole batch");
  if (job.workers && *job.workers < least_full_size(job))
    blame("job.workers",
          "at least the " + std::to_string(least_full_size(job)) + " that job.towers asks for");
}

} // namespace

std::vector<int> part_weights(const job_settings& job) {
  std::vector<int> weights(job.tensor_parallel > 1 ? static_cast<size_t>(job.tensor_parallel) : 0,
                           1);
  for (const auto& tower : job.towers)
    weights.push_back(tower.workers);
  return weights;
}

int starting_size(const job_settings& job, int automatic) {
  if (job.workers)
    return *job.workers;
  if (!job.towers.empty())
    return std::max(least_full_size(job), job.min_workers);
  const int width = job.tensor_parallel;
  return std::max(automatic / width, (job.min_workers - 1) / width + 1) * width;
}

job_settings parse_job(const setting_list& settings) {
  job_settings job;
  setting_list options;
  refuse_cluster_keys(settings);
  apply_rules(settings, job_rules(job, options));
  job.options = model_options(std::move(options));
  require_model(job, settings);
  require_samples(settings, "data.train");
  require_samples(settings, "data.test");
  refuse_contradictions(job, settings);
  if (job.data.format == data_format::automatic && wants_table(job))
    job.data.format = data_format::table;
  return job;
}

} // namespace troupe
