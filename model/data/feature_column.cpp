#include "model/data/feature_column.hpp"

#include <nlohmann/json.hpp>

namespace troupe {

std::vector<std::string> names_of_features(const feature_columns& columns) {
  std::vector<std::string> names;
  for (const auto& column : columns) {
    if (column.categories.empty())
      names.push_back(column.name);
    if (column.marks_empty)
      names.push_back(column.name + " is empty");
    for (const auto& key : column.categories)
      names.push_back(column.name + (key.empty() ? " is empty" : "=" + key));
  }
  return names;
}

std::string columns_as_json(const feature_columns& columns) {
  auto list = nlohmann::json::array();
  for (const auto& column : columns) {
    auto& fields = list.emplace_back();
    fields["name"] = column.name;
    if (!column.categories.empty())
      fields["categories"] = column.categories;
    if (column.fill)
      fields["fill"] = *column.fill;
    if (column.marks_empty)
      fields["marks_empty"] = true;
  }
  return list.dump();
}

feature_columns columns_from_json(std::string_view text) {
  feature_columns columns;
  for (const auto& fields : nlohmann::json::parse(text)) {
    columns.push_back({.name = fields.at("name"),
                       .categories = fields.value("categories", std::vector<std::string>()),
                       .marks_empty = fields.value("marks_empty", false)});
    if (fields.contains("fill"))
      columns.back().fill = fields["fill"].get<double>();
  }
  return columns;
}

} // namespace troupe
