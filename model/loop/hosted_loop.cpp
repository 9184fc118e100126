// The `loop` that a user's function is given.
#include "model/loop/loop_plan.hpp"

#include "base/text.hpp"
#include "model/loop/loop_learner.hpp"
#include "model/registry/registry.hpp"
#include "model/tensors/runtime.hpp"
#include "model/train/identity.hpp"

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>

#include <cstdio>

namespace troupe {
namespace {

/// Settings that only the trainer can honour must not pass in silence.
void refuse_trainer_settings(const job_settings& job) {
  const optimizer_settings plain;
  const auto& given = job.optimizer;
  const std::initializer_list<std::pair<const char*, bool>> changes = {
      {"job.exact", job.exact},
      {"job.tensor-parallel", job.tensor_parallel > 1},
      {"job.towers", !job.towers.empty()},
      {"job.micro-batch", job.micro_batch.has_value()},
      {"job.precision", job.precision != real_kind::float32},
      {"job.wire", job.wire != real_kind::float32},
      {"job.shard-optimizer", job.shard_optimizer},
      {"job.cuda-graph", job.cuda_graph},
      {"optimizer.name", given.name != plain.name},
      {"optimizer.weight-decay", given.weight_decay.has_value()},
      {"optimizer.momentum", given.momentum != plain.momentum},
      {"optimizer.beta1", given.beta1 != plain.beta1},
      {"optimizer.beta2", given.beta2 != plain.beta2},
      {"optimizer.eps", given.eps != plain.eps},
      {"optimizer.clip", given.clip != plain.clip}};
  for (const auto& [key, changed] : changes)
    if (changed)
      throw input_error(c10::str(key, " cannot apply to ", in_quotes(job.model),
                                 ", which is a loop with a step of its own; leave the key out"));
}

class hosted_loop final : public loop {
public:
  hosted_loop(const trainer_options& options, const std::function<void(learner&)>& use)
      : plan_{.job = options.job,
              .device = device_at(options.device),
              .files = open_files(options.job, options.decoded),
              .warn = options.warn,
              .bucket_bytes = options.bucket_bytes},
        context_(context_for(plan_.job, plan_.files, options.stop)), use_(use), out_(options.out) {}

  const model_context& context() const override { return context_; }
  at::Device device() const override { return plan_.device; }
  std::filesystem::path out() const override { return out_; }
  int64_t batch_size() const override { return plan_.job.batch; }

  std::optional<int64_t> total_steps() const override {
    if (!plan_.job.steps && !plan_.order)
      return std::nullopt;
    const auto steps =
        job_length(plan_.job, plan_.order ? plan_.order->steps_per_epoch() : 0, true);
    return steps == endless_steps ? std::nullopt : std::optional(steps);
  }

  void wrap(torch::nn::Module& module, const std::string& prefix) override {
    plan().state.add_module(module, prefix);
  }
  void keep(const std::string& name, torch::optim::Optimizer& optimizer) override {
    plan().state.add_optimizer(name, optimizer);
  }
  void keep(const std::string& name, torch::optim::LRScheduler& scheduler) override {
    plan().state.add_scheduler(name, scheduler);
  }
  void keep(const std::string& name, at::Tensor& tensor, kept_as whose) override {
    plan().state.add(name, keep_tensor(name, tensor, plan_.device), whose);
  }
  void keep(const std::string& name, int64_t& number, kept_as whose) override {
    plan().state.add(name, keep_number(name, number), whose);
  }
  void keep(const std::string& name, double& number, kept_as whose) override {
    plan().state.add(name, keep_number(name, number), whose);
  }
  void keep(const std::string& name, custom_state state, kept_as whose) override {
    plan().state.add(name, keep_custom(name, std::move(state)), whose);
  }

  void use_samples(int64_t count) override {
    if (count <= 0)
      throw input_error(c10::str("the loop has no samples: use_samples was given ", count));
    plan().order.emplace(count, plan_.job.batch, plan_.job.seed, plan_.job.shuffle);
    plan_.samples = count;
  }

  void use_source(indexed_source samples) override {
    plan().feed = std::make_unique<fixed_feed>(samples, "train", plan_.job);
    use_samples(samples.size);
    // The function may have yet to draw its first weights.
    auto generator = at::globalContext().defaultGenerator(at::kCPU);
    const auto numbers = generator.get_state();
    plan_.source_identity = describe_samples("train", samples);
    generator.set_state(numbers);
  }

  void on_evaluate(std::function<void(step&)> hook) override {
    plan().on_evaluate = std::move(hook);
  }
  void stop_when(std::function<bool()> done) override { plan().done = std::move(done); }
  void on_regroup(std::function<void(step&)> hook) override { plan().on_regroup = std::move(hook); }
  void on_finish(std::function<void(step&)> hook) override { plan().on_finish = std::move(hook); }

  void run(const std::function<at::Tensor(step&)>& body) override {
    plan().body = body;
    plan_.job.options.refuse_unread(plan_.job.model);
    plan_.state.seal();
    if (plan_.state.state_dict().empty())
      plan_.warn(
          "the loop has wrapped no module, so model.safetensors will be empty; see loop.wrap");
    loop_learner built(plan_);
    served_ = true;
    use_(built);
    if (!built.completed())
      throw interrupted();
  }

  void run(const std::function<at::Tensor(step&)>& forward,
           const std::function<void(step&)>& update) override {
    if (!update)
      throw input_error("the loop's update function is empty");
    plan().update = update;
    run(forward);
  }

  bool served() const { return served_; }

private:
  loop_plan& plan() {
    if (plan_.body)
      throw std::logic_error("a loop runs once, and must be told everything before that");
    return plan_;
  }

  loop_plan plan_;
  model_context context_;
  const std::function<void(learner&)>& use_;
  std::filesystem::path out_;
  bool served_ = false;
};

} // namespace

bool with_loop(const trainer_options& options, const std::function<void(learner&)>& use) {
  const auto function = find_loop(options.job.model);
  if (!function)
    return false;
  refuse_trainer_settings(options.job);
  const auto device = device_at(options.device);
  const c10::DeviceGuard on_device(device);
  tune_for_training(options.job.threads.value_or(1), false);
  {
    hosted_loop host(options, use);
    seed_generators(options.job.seed, device);
    try {
      function(host);
    } catch (const interrupted&) {
      if (!host.served())
        throw;
    } catch (const std::exception& error) {
      if (!host.served())
        throw;
      std::fprintf(stderr, "%s\n", error.what());
      const std::string_view text = error.what();
      options.warn("after loop.run, the function threw: " +
                   printable(text.substr(0, std::min<size_t>(text.find('\n'), 1000))));
    }
    if (!host.served())
      throw input_error("the loop " + in_quotes(options.job.model) +
                        " returned without running; end its function with loop.run");
  }
  release_free_memory(device);
  return true;
}

} // namespace troupe
