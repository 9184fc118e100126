#include "model/files/recipe.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <nlohmann/json.hpp>

#include <fstream>

namespace troupe {
namespace {

constexpr int recipe_version = 1;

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
  fields["format"] = "troupe model";
  fields["version"] = recipe_version;
  return fields.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

recipe parse_recipe(std::string_view text, const std::string& subject) {
  try {
    const auto fields = nlohmann::json::parse(text);
    if (const int version = fields.at("version"); version != recipe_version)
      throw input_error(subject + " has format version " + std::to_string(version) +
                        ", from a later troupe");
    return fields.get<recipe>();
  } catch (const nlohmann::json::exception&) {
    throw input_error(subject + " is damaged; name the job's file with --job");
  }
}

std::optional<recipe> find_recipe(const weights_file& weights) {
  if (const auto inside = weights.metadata().find(recipe::metadata_key);
      inside != weights.metadata().end())
    return parse_recipe(inside->second, printable(weights.path().string()));
  const auto path = weights.path().parent_path() / recipe::file_name;
  std::ifstream file(path);
  if (!file)
    return {};
  return parse_recipe(std::string(std::istreambuf_iterator<char>(file), {}),
                      printable(path.string()));
}

} // namespace troupe
