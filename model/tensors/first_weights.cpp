#include "model/tensors/first_weights.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/data/data_set.hpp"
#include "model/files/recipe.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

/// Names the first that both lists have, but in different places.
std::optional<std::string> first_moved(const std::vector<std::string>& before,
                                       const std::vector<std::string>& now) {
  std::map<std::string_view, size_t> places;
  for (size_t place = 0; place < before.size(); ++place)
    places.emplace(before[place], place);
  for (size_t place = 0; place < now.size(); ++place)
    if (const auto found = places.find(now[place]);
        found != places.end() && before[std::min(place, before.size() - 1)] != now[place])
      return fmt::format("{} is number {} there and {} here, counting from 0",
                         in_quotes(now[place]), found->second, place);
  return {};
}

/// Weights can have the right shapes, and yet mean something else for this data.
void require_same_meaning(const recipe& earlier, const data_set& data, bool keeps_all) {
  const auto refuse = [](const std::string& why) {
    throw input_error(why + ". To load the weights as they are, copy model.safetensors alone to "
                            "another folder");
  };
  if (const auto moved = first_moved(earlier.feature_names, data.feature_names))
    refuse("its model has learnt from columns in another order: the feature " + *moved);
  if (const auto moved = first_moved(earlier.class_names, data.class_names); moved && keeps_all)
    refuse("its model numbers the classes in another way: " + *moved +
           "; name the last layer in job.init-skip");
  if (earlier.scaled_bytes && holds_unscaled_bytes(data.train.inputs))
    refuse("its model has learnt from bytes, divided by 255, and those of " +
           data.train.inputs.name() + " would not be; divide them, or save them as uint8");
}

} // namespace

void load_first_weights(const job_settings& job, const std::optional<data_set>& data,
                        const std::vector<named_tensor>& state_dict) {
  if (job.init.empty())
    return;
  try {
    const weights_file file(job.init);
    load_weights(file, state_dict, job.init_skip,
                 "; to leave tensors out, as for a new head, name them in job.init-skip");
    if (const auto earlier = data ? find_recipe(file) : std::nullopt)
      require_same_meaning(*earlier, *data, job.init_skip.empty());
  } catch (const input_error& error) {
    const std::string why = error.what();
    throw input_error(why.starts_with("job.init") ? why : "job.init: " + why);
  }
}

} // namespace troupe
