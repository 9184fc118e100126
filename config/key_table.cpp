#include "config/key_table.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <map>

namespace troupe {
namespace {

std::string section_of(const std::string& key) {
  return key.substr(0, key.find('.'));
}

std::string name_of(const std::string& key) {
  return key.substr(key.find('.') + 1);
}

std::string joined(const std::vector<std::string>& words) {
  std::string text;
  for (const auto& word : words)
    text += (text.empty() ? "" : ", ") + word;
  return text;
}

[[noreturn]] void refuse_unknown(const setting& given, const std::vector<key_rule>& rules) {
  const auto section = section_of(given.key);
  const auto name = name_of(given.key);
  std::vector<std::string> sections;
  std::vector<std::string> names;
  std::string hint;
  for (const auto& rule : rules) {
    if (name_of(rule.key) == name)
      hint = "; it belongs in [" + section_of(rule.key) + "]";
    if (section_of(rule.key) == section)
      names.push_back(name_of(rule.key));
    if (std::ranges::count(sections, section_of(rule.key)) == 0)
      sections.push_back(section_of(rule.key));
  }
  const auto origin = printable(given.origin) + ": ";
  if (names.empty()) {
    hint = did_you_mean(section, sections);
    throw unknown_key(origin + "unknown section " + in_quotes(section) +
                          (hint.empty() ? "; the sections are " + joined(sections) : hint),
                      rules);
  }
  if (hint.empty())
    hint = did_you_mean(name, names);
  throw unknown_key(origin + "unknown key " + in_quotes(name) + " in [" + section + "]" +
                        (hint.empty() ? "; its keys are " + joined(names) : hint),
                    rules);
}

} // namespace

unknown_key::unknown_key(const std::string& message, const std::vector<key_rule>& rules)
    : input_error(message), known_(std::make_shared<std::vector<std::string>>()) {
  for (const auto& rule : rules)
    known_->push_back(rule.key);
}

const setting* find_setting(const setting_list& settings, std::string_view key) {
  const auto last = std::find_if(settings.rbegin(), settings.rend(),
                                 [&](const setting& given) { return given.key == key; });
  return last == settings.rend() ? nullptr : &*last;
}

void apply_rules(const setting_list& settings, const std::vector<key_rule>& rules) {
  std::map<std::string_view, const setting*> last;
  for (const auto& given : settings)
    last[given.key] = &given;
  for (const auto& given : settings) {
    const auto rule = std::ranges::find_if(rules, [&](const key_rule& candidate) {
      return candidate.key == given.key || candidate.key == section_of(given.key) + ".*";
    });
    if (rule == rules.end())
      refuse_unknown(given, rules);
    if (last[given.key] == &given)
      rule->apply(given);
  }
}

void refuse_setting(const setting& given, const std::string& why) {
  throw input_error(printable(given.origin) + ": " + why);
}

} // namespace troupe
