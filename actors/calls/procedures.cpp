#include "actors/calls/procedures.hpp"

#include "base/text.hpp"

#include <c10/util/StringUtil.h>

#include <map>
#include <mutex>

namespace troupe {
namespace {

/// By class and name. A function has no class, and a constructor no name.
struct procedure_table {
  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, detail::procedure> all;
};

procedure_table& registered_procedures() {
  static procedure_table table;
  return table;
}

[[noreturn]] void refuse_name(const char* kind, const std::string& name,
                              const std::vector<std::string>& known) {
  throw detail::type_mismatch(
      c10::str("its program registers no ", kind, " ", in_quotes(name), did_you_mean(name, known)));
}

} // namespace

void detail::register_procedure(const std::string& owner, const std::string& name, procedure bind) {
  if (owner.empty() && name.empty())
    throw std::invalid_argument("a function or a class cannot be registered without a name");
  auto& table = registered_procedures();
  const std::scoped_lock lock(table.mutex);
  if (!table.all.emplace(std::pair(owner, name), std::move(bind)).second)
    throw std::invalid_argument(in_quotes(name.empty() ? owner : name) + " is registered twice");
}

void detail::check_argument_count(size_t given, size_t wanted) {
  if (given != wanted)
    throw type_mismatch(
        c10::str("it takes ", wanted, wanted == 1 ? " argument" : " arguments", ", not ", given));
}

void detail::blame_argument(size_t number, const type_mismatch& error) {
  throw type_mismatch(c10::str("argument ", number, ": ", error.what()));
}

detail::procedure find_procedure(const std::string& owner, const std::string& name) {
  auto& table = registered_procedures();
  const std::scoped_lock lock(table.mutex);
  for (const auto& scope : {owner, std::string()})
    if (const auto found = table.all.find({scope, name}); found != table.all.end() && !name.empty())
      return found->second;
  std::vector<std::string> known;
  for (const auto& [key, bind] : table.all) {
    if (key.second == name && !name.empty())
      throw detail::type_mismatch(c10::str("that is a method of ", in_quotes(key.first),
                                           ", which is not the group's worker_class"));
    if (!key.second.empty() && (key.first.empty() || key.first == owner))
      known.push_back(key.second);
  }
  refuse_name(owner.empty() ? "function" : "function or method", name, known);
}

detail::procedure find_constructor(const std::string& owner) {
  auto& table = registered_procedures();
  const std::scoped_lock lock(table.mutex);
  if (const auto found = table.all.find({owner, ""}); found != table.all.end())
    return found->second;
  std::vector<std::string> known;
  for (const auto& [key, bind] : table.all)
    if (key.second.empty())
      known.push_back(key.first);
  refuse_name("class", owner, known);
}

} // namespace troupe
