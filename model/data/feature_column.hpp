#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// How a column of a table becomes features. The training table settles it for all later ones.
struct feature_column {
  std::string name;
  /// Sorted keys, each a feature that is 1 in its rows and else 0. None if the column is a number.
  std::vector<std::string> categories;
  std::optional<double>
      fill; ///< The number that an empty cell stands for; without one it is refused.
  bool marks_empty = false; ///< Whether a second feature is 1 where the cell was empty.
};

using feature_columns = std::vector<feature_column>;

/// One for each number that the model is given, such as `age`, `age is empty` and `plan=basic`.
std::vector<std::string> names_of_features(const feature_columns& columns);

/// A JSON array, as `troupe-model.json` has it.
std::string columns_as_json(const feature_columns& columns);

/// Throws `nlohmann::json::exception`.
feature_columns columns_from_json(std::string_view text);

} // namespace troupe
