#pragma once

#include "config/setting.hpp"
#include "troupe/model_options.hpp"

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// The most workers that one job can have.
inline constexpr int max_workers = 16384;

/// The length of a job with `job.steps = endless`.
inline constexpr int64_t endless_steps = INT64_MAX;

/// An amount of a resource in thousandths, so that fractions add up exactly.
using milli = int64_t;

enum class device_kind { automatic, cpu, cuda };
enum class real_kind { float32, bfloat16 };
enum class optimizer_kind { sgd, adamw };
enum class schedule_kind { constant, cosine };
enum class data_format { automatic, table, text, tokens };
enum class label_kind { automatic, classes, numbers };

/// The `[optimizer]` section.
struct optimizer_settings {
  optimizer_kind name = optimizer_kind::adamw;
  double lr = 1e-3; ///< The peak rate.
  schedule_kind schedule = schedule_kind::constant;
  int64_t warmup_steps = 0; ///< Steps over which the rate rises in a line to its peak.
  double min_lr = 0;        ///< Where the cosine ends.
  /// By default PyTorch's: 0.01 for AdamW and 0 for SGD.
  std::optional<double> weight_decay;
  double momentum = 0; ///< SGD only.
  double beta1 = 0.9;  ///< AdamW only, as are the next two.
  double beta2 = 0.999;
  double eps = 1e-8;
  double clip = 0; ///< The largest norm of the whole gradient; 0 does not clip.
};

/// The `[data]` section: absolute paths, empty where not given.
struct data_settings {
  std::string train;
  std::string train_labels;
  std::string test;
  std::string test_labels;
  std::string label_column; ///< No path: the name or number of the column that a table predicts.
  std::string skip_columns; ///< No path: names or numbers of a table's columns, between commas.
  /// What a file without a header is. `automatic` leaves text, and bare tokens.
  data_format format = data_format::automatic;
  label_kind label_type = label_kind::automatic;
  std::string keep_columns; ///< Like `skip_columns`: those to learn from, whatever they look like.
  /// No setting: the columns that a run which goes on has learnt from. They are kept too.
  std::vector<std::string> trained_columns;
};

/// One item of `job.towers`.
struct tower_setting {
  std::string name;
  int workers = 1;
};

/// Steps `first` to `last`, counted from 1. By default there is none.
struct step_range {
  int64_t first = 1;
  int64_t last = 0;

  bool contains(int64_t step) const { return step >= first && step <= last; }
};

/// Everything that a job file says.
struct job_settings {
  std::string model; ///< A name that the worker program has registered, or a TorchScript file.
  /// `model` as an absolute path, if it has a dot or a slash and so may be a TorchScript file.
  std::string script;
  std::string program; ///< The worker program's absolute path; empty for the built-in one.
  std::string folder;  ///< Where workers work, if their node has it; empty for their agent's.
  std::string init;    ///< A safetensors file with the first weights; empty for random ones.
  std::vector<std::string> init_skip; ///< Patterns for the tensors that `init` leaves alone.
  /// The number to keep up; none is `auto`: one for each GPU, or without GPUs for each node.
  std::optional<int> workers;
  int min_workers = 1;     ///< Under this number the job pauses.
  int tensor_parallel = 1; ///< The workers among which each replica's layers are split.
  /// The model's towers, if they have workers of their own. More or fewer keep the proportions.
  std::vector<tower_setting> towers;
  milli cpus = 0;            ///< Reserved by each worker.
  std::optional<milli> gpus; ///< Reserved by each worker; by default one, if the cluster has any.
  device_kind device = device_kind::automatic;
  std::optional<int> threads;   ///< Compute threads of a worker; by default its share of the node.
  std::optional<int64_t> steps; ///< The length; wins over `epochs`.
  int64_t epochs = 1;
  int64_t batch = 128; ///< The global batch.
  /// The most samples in one forward pass; by default a worker's share at the job's full size.
  std::optional<int64_t> micro_batch;
  bool balance = true; ///< Whether shares of the batch follow the workers' speeds.
  uint64_t seed = 0;
  bool shuffle = true; ///< Whether each epoch visits the samples in a new order.
  /// Whether the result must be the same bits for any number of workers.
  bool exact = false;
  int shards = 8;                           ///< The pieces that exact mode cuts a batch into.
  real_kind precision = real_kind::float32; ///< Of the products in a forward pass.
  real_kind wire = real_kind::float32;      ///< Of float32 gradients, over TCP and NCCL.
  bool shard_optimizer = false; ///< Whether only two workers hold each slice of its state.
  bool cuda_graph = false;      ///< Whether a GPU replays a recording of forward and backward.
  step_range trace;
  /// The least time without progress after which a worker counts as hung, if its step may be slow.
  std::chrono::milliseconds step_timeout = std::chrono::minutes(10);
  /// The same for a step like those before, while other workers wait. `job.step-timeout` sets both.
  std::chrono::milliseconds hang_timeout = std::chrono::minutes(1);
  /// How long a new worker may take to start and build its model.
  std::chrono::milliseconds prepare_timeout = std::chrono::minutes(10);
  /// The time before a cancelled worker is killed.
  std::chrono::milliseconds cancel_grace = std::chrono::seconds(5);
  /// The job fails after this many rounds of deaths with no step gained.
  int max_tries = 5;
  /// The job fails after this many steps in a row whose loss or gradient is not finite.
  int max_skipped = 20;
  int64_t log_every = 100; ///< Steps between `step` events.
  /// Steps between evaluations; 0 for none but the last. By default each epoch, as time allows.
  std::optional<int64_t> eval_every;
  bool keep_best = false;       ///< Whether the model with the least held-out loss is saved too.
  int64_t patience = 0;         ///< The job ends after this many evaluations with no better loss.
  int64_t checkpoint_every = 0; ///< Steps between checkpoints; 0 for none by steps.
  /// The longest time without a checkpoint; 0 for none by time.
  std::chrono::milliseconds checkpoint_interval = std::chrono::minutes(10);
  int keep_checkpoints = 3;
  /// `s3://bucket/prefix`, or a folder that all nodes share. Empty for `--out`.
  std::string checkpoints;
  /// How long the last holders of the state may be silent before a checkpoint is used instead.
  std::chrono::milliseconds holder_timeout = std::chrono::minutes(30);

  model_options options; ///< The `[model]` section.
  optimizer_settings optimizer;
  data_settings data;
};

/// For each part of a split model, its share of the workers. Empty if the model is whole.
std::vector<int> part_weights(const job_settings& job);

/// The size at which a job starts on a cluster that has room for `automatic` workers.
int starting_size(const job_settings& job, int automatic);

/// Checks and converts settings, without looking at any file. Throws `input_error`.
job_settings parse_job(const setting_list& settings);

} // namespace troupe
