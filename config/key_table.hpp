#pragma once

#include "config/setting.hpp"

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// One key that a kind of file may hold, and what to do with its value.
struct key_rule {
  std::string key; ///< `section.key`, or `section.*` for every key of a section.
  std::function<void(const setting&)> apply;
};

/// The setting of `key` that counts, which is the last; null if there is none.
const setting* find_setting(const setting_list& settings, std::string_view key);

/// Hands the last setting of each key to its rule. Throws `input_error` for a key with no rule.
void apply_rules(const setting_list& settings, const std::vector<key_rule>& rules);

/// Throws `origin: why`, with the origin of `given`.
[[noreturn]] void refuse_setting(const setting& given, const std::string& why);

} // namespace troupe
