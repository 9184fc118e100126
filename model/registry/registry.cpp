#include "model/registry/registry.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/registry/tower_model.hpp"
#include "model/tensors/runtime.hpp"
#include "model/torchscript/script_model.hpp"

#include <c10/util/StringUtil.h>

#include "model/feed/batch_loader.hpp"
#include <map>
#include <mutex>

namespace troupe {
namespace {

struct model_table {
  std::mutex mutex;
  std::map<std::string, model_factory> factories;
  std::map<std::string, std::function<void(loop&)>> loops;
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

void register_loop(const std::string& name, std::function<void(loop&)> function) {
  // Models and loops are named by one key, so they share their names and the list of them.
  register_model(name, [name](const model_context&) -> model {
    throw input_error(in_quotes(name) + " is a loop, which only its own program can apply");
  });
  const std::lock_guard lock(registered_models().mutex);
  registered_models().loops.emplace(name, std::move(function));
}

std::function<void(loop&)> find_loop(const std::string& name) {
  auto& table = registered_models();
  const std::lock_guard lock(table.mutex);
  return table.loops.contains(name) ? table.loops.at(name) : nullptr;
}

model build_model(job_settings& job, const model_context& context) {
  const auto factory = find_factory(job);
  auto& options = job.options;
  const random_stream stream(job.seed, at::kCPU);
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

std::optional<data_set> open_files(const job_settings& job, const data_settings& decoded) {
  if (job.data.train.empty() && job.data.test.empty())
    return std::nullopt;
  return open_data_set(job.data, decoded);
}

model_context context_for(job_settings& job, const std::optional<data_set>& files,
                          const std::stop_token& stop) {
  if (!files)
    return {.options = job.options, .stop = stop, .seed = job.seed};
  const auto shape = files->train.inputs.sample_shape();
  return {
      job.options, {shape.begin(), shape.end()},         stop, files->classes, mapped_files(*files),
      job.seed,    name_of(files->train.inputs.format())};
}

} // namespace troupe
