#include "config/difference.hpp"

#include "base/text.hpp"

#include <fmt/format.h>

#include <map>
#include <sstream>
#include <vector>

namespace troupe {
namespace {

constexpr std::string_view identity_separator = " = ";

/// Subjects and their values, in order.
std::vector<std::pair<std::string, std::string>> split_identity(const std::string& identity) {
  std::vector<std::pair<std::string, std::string>> facts;
  std::istringstream lines(identity);
  for (std::string line; std::getline(lines, line);)
    if (const auto at = line.rfind(identity_separator); at != std::string::npos)
      facts.emplace_back(line.substr(0, at), line.substr(at + identity_separator.size()));
  return facts;
}

} // namespace

std::string identity_line(const std::string& subject, const std::string& value) {
  return printable(subject + std::string(identity_separator) + value) + "\n";
}

std::string describe_difference(const std::string& first, const std::string& first_place,
                                const std::string& second, const std::string& second_place) {
  auto facts = split_identity(first);
  const auto second_facts = split_identity(second);
  const std::map<std::string, std::string> in_first(facts.begin(), facts.end());
  const std::map<std::string, std::string> in_second(second_facts.begin(), second_facts.end());
  facts.insert(facts.end(), second_facts.begin(), second_facts.end());
  for (const auto& fact : facts) {
    const auto value_in = [&](const auto& values) -> std::string {
      const auto found = values.find(fact.first);
      return found == values.end() ? "missing" : found->second;
    };
    if (value_in(in_first) != value_in(in_second))
      return printable(fmt::format("{} is {} {}, but {} {}", fact.first, value_in(in_first),
                                   first_place, value_in(in_second), second_place));
  }
  return "the model's tensors come in one order " + first_place + ", and another " + second_place;
}

} // namespace troupe
