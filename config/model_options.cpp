#include "troupe/model_options.hpp"

#include "base/text.hpp"
#include "config/key_table.hpp"
#include "config/values.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>

namespace troupe {
namespace {

constexpr std::string_view model_prefix = "model.";

const setting* ask(const setting_list& settings, const std::string& key) {
  return find_setting(settings, std::string(model_prefix) + canonical_name(key));
}

std::string shortest_text(double value) {
  std::array<char, 32> text{};
  return {text.begin(), std::to_chars(text.begin(), text.end(), value).ptr};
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
  const auto* given = ask(settings_, key);
  auto& answer = answers_[canonical_name(key)];
  // A default may lie outside the limits, and is given back when a trained model is built again.
  const bool by_default = given == nullptr || given->value == std::to_string(fallback);
  const auto value = by_default ? fallback : as_integer(*given, min, max);
  answer = std::to_string(value);
  return value;
}

double model_options::number(const std::string& key, double fallback, double min, double max) {
  const auto* given = ask(settings_, key);
  auto& answer = answers_[canonical_name(key)];
  const bool by_default = given == nullptr || given->value == shortest_text(fallback);
  const auto value = by_default ? fallback : as_number(*given, min, max);
  answer = shortest_text(value);
  return value;
}

std::string model_options::text(const std::string& key, const std::string& fallback) {
  const auto* given = ask(settings_, key);
  return answers_[canonical_name(key)] = given == nullptr ? fallback : given->value;
}

bool model_options::boolean(const std::string& key, bool fallback) {
  const auto* given = ask(settings_, key);
  auto& answer = answers_[canonical_name(key)];
  const bool value = given == nullptr ? fallback : as_boolean(*given);
  answer = value ? "true" : "false";
  return value;
}

bool model_options::has(const std::string& key) const {
  return ask(settings_, key) != nullptr;
}

void model_options::refuse_unread(const std::string& model) const {
  std::vector<std::string> known;
  known.reserve(answers_.size());
  for (const auto& [key, answer] : answers_)
    known.push_back(key);
  for (const auto& given : settings_) {
    const auto name = given.key.substr(model_prefix.size());
    if (answers_.contains(name))
      continue;
    auto hint = did_you_mean(name, known);
    if (hint.empty() && !known.empty())
      hint = printable(fmt::format("; its keys are {}", fmt::join(known, ", ")));
    refuse_setting(given, fmt::format("unknown key {} in [model] for the model {}{}",
                                      in_quotes(name), in_quotes(model), hint));
  }
}

} // namespace troupe
