#pragma once

#include "base/errors.hpp"
#include "config/setting.hpp"

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// One key that a kind of file may hold, and what to do with its value.
struct key_rule {
  std::string key; ///< `section.key`, or `section.*` for every key of a section.
  std::function<void(const setting&)> apply;
};

/// A key that has no rule.
class unknown_key : public input_error {
public:
  unknown_key(const std::string& message, const std::vector<key_rule>& rules);

  /// The keys that have one.
  const std::vector<std::string>& known() const { return *known_; }

private:
  std::shared_ptr<std::vector<std::string>> known_; ///< Shared, so that a copy cannot throw.
};

/// The setting of `key` that counts, which is the last; null if there is none.
const setting* find_setting(const setting_list& settings, std::string_view key);

/// Hands the last setting of each key to its rule. Throws `unknown_key` for a key with no rule.
void apply_rules(const setting_list& settings, const std::vector<key_rule>& rules);

/// Throws `origin: why`, with the origin of `given`.
[[noreturn]] void refuse_setting(const setting& given, const std::string& why);

} // namespace troupe
