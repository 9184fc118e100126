#pragma once

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::testing {

/// The elements of named tensors.
using tensor_values = std::map<std::string, std::vector<double>>;

/// The JSON at the start of a safetensors file.
inline std::string_view safetensors_json(std::string_view file) {
  uint64_t length = 0;
  file.copy(reinterpret_cast<char*>(&length), sizeof length);
  return file.substr(sizeof length, length);
}

/// Reads F32, F64, I64 and BOOL tensors, with none of the code that wrote them.
inline tensor_values read_safetensors(std::string_view file) {
  const auto json = safetensors_json(file);
  const auto data = file.substr(sizeof(uint64_t) + json.size());
  const auto header = nlohmann::json::parse(json);
  tensor_values tensors;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__")
      continue;
    const auto range = item.value().at("data_offsets").get<std::pair<size_t, size_t>>();
    auto& values = tensors[item.key()];
    const auto read_as = [&](auto element) {
      for (auto at = range.first; at < range.second; at += sizeof element) {
        data.copy(reinterpret_cast<char*>(&element), sizeof element, at);
        values.push_back(static_cast<double>(element));
      }
    };
    const auto type = item.value().at("dtype").get<std::string>();
    if (type == "F32")
      read_as(float{});
    else if (type == "F64")
      read_as(double{});
    else if (type == "I64")
      read_as(int64_t{});
    else if (type == "BOOL")
      read_as(uint8_t{});
    else
      throw std::runtime_error("cannot read tensors of type " + type);
  }
  return tensors;
}

/// The largest distance between two elements; infinite if names or sizes differ, or one is NaN.
inline double largest_difference(const tensor_values& left, const tensor_values& right) {
  constexpr auto infinite = std::numeric_limits<double>::infinity();
  double largest = left.size() == right.size() ? 0 : infinite;
  for (const auto& [name, values] : left) {
    const auto other = right.find(name);
    if (other == right.end() || other->second.size() != values.size())
      return infinite;
    for (size_t at = 0; at < values.size(); ++at) {
      const auto distance = values[at] == other->second[at] ? 0 : values[at] - other->second[at];
      largest = std::max(largest, std::isnan(distance) ? infinite : std::abs(distance));
    }
  }
  return largest;
}

} // namespace troupe::testing
