#pragma once

#include <utility>

namespace troupe {

/// Calls a function at the end of its scope.
template <class Function>
class scope_exit {
public:
  explicit scope_exit(Function function) : function_(std::move(function)) {}
  scope_exit(const scope_exit&) = delete;
  scope_exit& operator=(const scope_exit&) = delete;
  ~scope_exit() { function_(); }

private:
  Function function_;
};

} // namespace troupe
