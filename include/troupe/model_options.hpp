#pragma once

#include "troupe/setting.hpp"

#include <cstdint>
#include <map>
#include <string>

namespace troupe {

/// The `[model]` section, whose keys each model defines by asking for them.
/// Keys are given without the section. A bad value throws `input_error`.
class model_options {
public:
  model_options() = default;
  explicit model_options(setting_list settings);

  int64_t integer(const std::string& key, int64_t fallback, int64_t min, int64_t max);
  double number(const std::string& key, double fallback, double min, double max);
  std::string text(const std::string& key, const std::string& fallback);
  bool boolean(const std::string& key, bool fallback);

  /// Whether the job sets `key`. This does not count as asking for it.
  bool has(const std::string& key) const;

  /// What the model was told for each key that it asked for, defaults included.
  const std::map<std::string, std::string>& answers() const { return answers_; }

  /// Throws for the first key that the model called `model` never asked for.
  void refuse_unread(const std::string& model) const;

private:
  setting_list settings_;
  std::map<std::string, std::string> answers_;
};

} // namespace troupe
