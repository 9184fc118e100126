#include "config/model_options.hpp"

#include "config/key_table.hpp"
#include "config/text.hpp"
#include "config/values.hpp"

#include <algorithm>

namespace troupe {
namespace {

constexpr std::string_view model_prefix = "model.";

/// Notes that the model knows `key`, and finds its setting.
const setting* ask(const setting_list& settings, std::vector<std::string>& asked,
                   const std::string& key) {
  const auto name = canonical_name(key);
  if (std::ranges::count(asked, name) == 0)
    asked.push_back(name);
  return find_setting(settings, std::string(model_prefix) + name);
}

} // namespace

model_options::model_options(setting_list settings) : settings_(std::move(settings)) {
  // Messages name the whole key, also when the caller left the section out.
  for (auto& given : settings_) {
    if (!given.key.starts_with(model_prefix))
      given.key.insert(0, model_prefix);
  }
}

int64_t model_options::integer(const std::string& key, int64_t fallback, int64_t min, int64_t max) {
  const auto* given = ask(settings_, asked_, key);
  return given == nullptr ? fallback : as_integer(*given, min, max);
}

double model_options::number(const std::string& key, double fallback, double min, double max) {
  const auto* given = ask(settings_, asked_, key);
  return given == nullptr ? fallback : as_number(*given, min, max);
}

std::string model_options::text(const std::string& key, const std::string& fallback) {
  const auto* given = ask(settings_, asked_, key);
  return given == nullptr ? fallback : given->value;
}

void model_options::refuse_unread(const std::string& model) const {
  for (const auto& given : settings_) {
    const auto name = given.key.substr(model_prefix.size());
    if (std::ranges::count(asked_, name) == 0)
      refuse_setting(given, "unknown key " + in_quotes(name) + " in [model] for the model " +
                                in_quotes(model) + did_you_mean(name, asked_));
  }
}

} // namespace troupe
