#pragma once

#include "troupe/collectives.hpp"
#include "troupe/model.hpp"

#include <optional>

namespace torch::optim {
class Optimizer;   // NOLINT(readability-identifier-naming): libtorch's name.
class LRScheduler; // NOLINT(readability-identifier-naming)
} // namespace torch::optim

namespace troupe {

/// One step of a loop, as one worker sees it. Its collectives span the job's current workers.
class step : public collectives {
public:
  /// Steps done before this one.
  virtual int64_t number() const = 0;

  /// Set when the step will be dropped: return or throw soon.
  virtual std::stop_token stop() const = 0;

  /// The indices of this worker's share of the step's batch (int64, on the CPU). It may be empty.
  /// This needs `loop::use_samples`.
  virtual at::Tensor samples() const = 0;

  /// Those samples, on the device, from the source that `loop::use_source` was given. If there
  /// are none, it has no tensors.
  virtual batch load() = 0;

  /// True on one worker, whose output `troupe run` shows.
  bool leads() const { return rank() == 0; }

  /// The rate that the job's `[optimizer]` section gives this step.
  virtual double learning_rate() const = 0;

  /// Says how many samples this worker's loss is the mean of, which weighs its gradients and its
  /// loss. By default that is the size of `samples`, or else the same on all workers. Call it
  /// before `average_gradients`.
  virtual void count_samples(int64_t count) = 0;

  /// Replaces the gradients of all kept parameters by their mean over the workers.
  /// Call it between `backward` and the optimizer's `step`.
  virtual void average_gradients() = 0;

  /// The same for the parameters of one optimizer alone.
  virtual void average_gradients(const torch::optim::Optimizer& optimizer) = 0;

  /// Reports held-out results, from `loop::on_evaluate` or `on_finish`. Those of rank 0 count.
  virtual void report_score(double loss, std::optional<double> accuracy) = 0;
  void report_score(double loss) { report_score(loss, std::nullopt); }
};

/// Whose a piece of state is. An unfinished step's changes are undone for both kinds.
enum class kept_as {
  replicated, ///< The same on all workers: newcomers receive it, and checkpoints hold it.
  own,        ///< This worker's: never sent, saved or overwritten, and lost with the worker.
};

/// State of a kind that `loop::keep` does not know.
struct custom_state {
  std::function<tensor_map()> save;            ///< It may return its live tensors.
  std::function<void(const tensor_map&)> load; ///< It must copy what it wants to keep.
};

/// Makes a training loop elastic. Name the state, which must outlive `run`, and then run the step.
class loop {
public:
  virtual ~loop() = default;

  /// The job's `[model]` keys, files and seed. Ask for every key before `run`.
  virtual const model_context& context() const = 0;

  /// Where this worker computes.
  virtual at::Device device() const = 0;

  /// The job's `--out`. Other nodes than the supervisor's have it only on a shared file system.
  virtual std::filesystem::path out() const = 0;

  /// `job.batch`: the samples of a step, over all workers.
  virtual int64_t batch_size() const = 0;

  /// The job's length, if it is known. For `job.epochs`, give the samples first.
  virtual std::optional<int64_t> total_steps() const = 0;

  /// Moves `module` to the device, and keeps its parameters and buffers. They make up
  /// `model.safetensors`, with "`prefix`." before their names if there is a prefix.
  virtual void wrap(torch::nn::Module& module, const std::string& prefix) = 0;
  void wrap(torch::nn::Module& module) { wrap(module, {}); }

  /// Keeps an optimizer's state and rates.
  virtual void keep(const std::string& name, torch::optim::Optimizer& optimizer) = 0;

  /// Keeps a scheduler's count of steps. Stepping one that is not kept fails the job.
  virtual void keep(const std::string& name, torch::optim::LRScheduler& scheduler) = 0;

  /// Keeps whatever tensor the variable holds. If that needs a gradient, it is a parameter.
  virtual void keep(const std::string& name, at::Tensor& tensor, kept_as whose) = 0;
  virtual void keep(const std::string& name, int64_t& number, kept_as whose) = 0;
  virtual void keep(const std::string& name, double& number, kept_as whose) = 0;
  virtual void keep(const std::string& name, custom_state state, kept_as whose) = 0;
  void keep(const std::string& name, at::Tensor& tensor) {
    keep(name, tensor, kept_as::replicated);
  }
  void keep(const std::string& name, int64_t& number) { keep(name, number, kept_as::replicated); }
  void keep(const std::string& name, double& number) { keep(name, number, kept_as::replicated); }

  /// Has `step::samples` deal out this many samples, by `job.batch`, `job.epochs` and the seed.
  virtual void use_samples(int64_t count) = 0;

  /// The same for all of a source's samples, which `step::load` then gives.
  virtual void use_source(indexed_source samples) = 0;

  /// Ends the job early. It is asked before each step, and may read only replicated state.
  virtual void stop_when(std::function<bool()> done) = 0;

  /// Called on every worker at the start and after each change of workers, as part of the step
  /// that follows.
  virtual void on_regroup(std::function<void(step&)> hook) = 0;

  /// Called on every worker as `job.eval-every` says, and after the last step. Gradients are off,
  /// the wrapped modules are in evaluation mode, and what it changes of the kept state is undone.
  virtual void on_evaluate(std::function<void(step&)> hook) = 0;

  /// Called on every worker after the last step. What it changes of the kept state is undone.
  virtual void on_finish(std::function<void(step&)> hook) = 0;

  /// Runs `body` for each step. That returns this worker's loss, or an undefined tensor.
  /// Returns when the job has completed. Throws `interrupted` if this worker leaves before that.
  virtual void run(const std::function<at::Tensor(step&)>& body) = 0;

  /// The same for a step that has one backward pass and one final update, which is faster.
  /// `forward` returns this worker's loss. troupe runs backward, and averages the gradients while
  /// it does. Then `update` runs exactly once, unless the step is skipped, and the gradients are
  /// dropped.
  ///
  /// `forward` must not call backward or change a parameter or an optimizer, and `update` must call
  /// no collective; the job fails if they do. Neither is copied to undo a step, so a worker whose
  /// `update` throws has lost its state.
  virtual void run(const std::function<at::Tensor(step&)>& forward,
                   const std::function<void(step&)>& update) = 0;
};

/// Makes `name` a value of `job.model` in this program. Each worker calls `function` once, with
/// libtorch's generator seeded by `job.seed`. Throws if the name is taken.
void register_loop(const std::string& name, std::function<void(loop&)> function);

} // namespace troupe
