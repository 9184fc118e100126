#include "model/registry.hpp"

#include "config/errors.hpp"
#include "config/text.hpp"
#include "model/parallel/towers.hpp"
#include "model/runtime.hpp"
#include "model/script/script_model.hpp"

#include <c10/util/StringUtil.h>

#include <map>
#include <mutex>

namespace troupe {
namespace {

struct model_table {
  std::mutex mutex;
  std::map<std::string, model_factory> factories;
};

model_table& registered_models() {
  static model_table table;
  return table;
}

/// Empty if `job.model` names a file.
model_factory find_factory(const job_settings& job) {
  const auto& name = job.model;
  auto& table = registered_models();
  const std::lock_guard lock(table.mutex);
  if (const auto found = table.factories.find(name); found != table.factories.end())
    return found->second;
  if (!job.script.empty())
    return {};
  std::vector<std::string> names;
  names.reserve(table.factories.size());
  for (const auto& entry : table.factories)
    names.push_back(entry.first);
  const auto hint = did_you_mean(name, names);
  throw input_error("job.model: unknown model \"" + printable(name) +
                    "\" (the worker program has " +
                    (names.empty() ? "none" : c10::Join(", ", names)) + ")" +
                    (hint.empty() && job.program.empty()
                         ? "; for a model of your own, run its program, or name that in job.program"
                         : hint));
}

} // namespace

void register_model(const std::string& name, model_factory factory) {
  auto& table = registered_models();
  const std::lock_guard lock(table.mutex);
  if (!table.factories.emplace(name, std::move(factory)).second)
    throw std::invalid_argument("two models are registered as \"" + printable(name) + "\"");
}

model_context context_for(job_settings& job, model_data data, const std::stop_token& stop) {
  return {.options = job.options,
          .sample_shape = std::move(data.sample_shape),
          .stop = stop,
          .classes = data.classes,
          .files = std::move(data.files),
          .seed = job.seed,
          .format = std::move(data.format)};
}

model build_model(job_settings& job, model_data data, const std::stop_token& stop) {
  const auto factory = find_factory(job);
  auto& options = job.options;
  const random_stream stream(job.seed, at::kCPU);
  const auto context = context_for(job, std::move(data), stop);
  if (!factory) {
    auto script = make_script_model(job.script, context);
    options.refuse_unread(std::exchange(job.model, script.name));
    return std::move(script.built);
  }
  job.script.clear();
  auto built = factory(context);
  options.refuse_unread(job.model);
  if (built.module && !built.towers.empty())
    join_towers(built);
  if (!built.module || !built.forward)
    throw input_error("the factory of the model \"" + printable(job.model) +
                      "\" must return both a module and a forward function");
  return built;
}

} // namespace troupe
