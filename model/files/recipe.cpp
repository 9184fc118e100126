#include "model/files/recipe.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <nlohmann/json.hpp>

#include <fstream>

namespace troupe {
namespace {

constexpr int recipe_version = 2;

/// None if there is no such file.
std::optional<recipe> read_recipe(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file)
    return {};
  return parse_recipe(std::string(std::istreambuf_iterator<char>(file), {}),
                      printable(path.string()));
}

} // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(recipe, model, script, program, options, seed, data_format,
                                   scaled_bytes, sample_shape, feature_names, label_column, classes,
                                   class_names)

recipe recipe_of(const job_settings& job, const std::optional<data_set>& data) {
  recipe made{.model = job.model,
              .script = job.script,
              .program = job.program,
              .options = job.options.answers(),
              .seed = job.seed};
  if (!data)
    return made;
  const auto& inputs = data->train.inputs;
  made.data_format = name_of(inputs.format());
  made.sample_shape = {inputs.sample_shape().begin(), inputs.sample_shape().end()};
  made.scaled_bytes = inputs.type() == element_type::u8 && !made.is_of_sequence();
  made.feature_names = data->feature_names;
  made.columns = data->columns;
  made.label_column = job.data.label_column;
  made.classes = data->classes;
  made.class_names = data->class_names;
  return made;
}

job_settings job_of(const recipe& made) {
  setting_list options;
  for (const auto& [key, value] : made.options)
    options.push_back({key, value, recipe::file_name, "/"});
  return {.model = made.model,
          .script = made.script,
          .program = made.program,
          .seed = made.seed,
          .options = model_options(std::move(options))};
}

std::string to_text(const recipe& made) {
  nlohmann::json fields = made;
  fields["columns"] = nlohmann::json::parse(columns_as_json(made.columns));
  fields["format"] = "troupe model";
  fields["version"] = recipe_version;
  return fields.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

recipe parse_recipe(std::string_view text, const std::string& subject) {
  try {
    const auto fields = nlohmann::json::parse(text);
    const int version = fields.at("version");
    if (version > recipe_version)
      throw input_error(subject + " has format version " + std::to_string(version) +
                        ", from a later troupe");
    auto made = fields.get<recipe>();
    if (version > 1)
      made.columns = columns_from_json(fields.at("columns").dump());
    else // Each feature was a column of numbers, with no empty cell.
      for (const auto& name : made.feature_names)
        made.columns.push_back({.name = name});
    return made;
  } catch (const nlohmann::json::exception&) {
    throw input_error(subject + " is damaged; name the job's file with --job");
  }
}

std::optional<recipe> find_recipe(const weights_file& weights) {
  if (const auto inside = weights.metadata().find(recipe::metadata_key);
      inside != weights.metadata().end())
    return parse_recipe(inside->second, printable(weights.path().string()));
  return read_recipe(weights.path().parent_path() / recipe::file_name);
}

std::vector<std::string> trained_columns(const std::filesystem::path& run) try {
  // The copy serves also if the newest checkpoint is damaged.
  auto made = read_recipe(run / recipe::file_name);
  if (!made)
    made = find_recipe(weights_file(run));
  std::vector<std::string> names;
  for (const auto& column : made ? made->columns : feature_columns())
    names.push_back(column.name);
  return names;
} catch (const std::runtime_error&) {
  return {}; // Whoever loads the weights says what is wrong with them.
}

} // namespace troupe
