#pragma once

#include <stdexcept>
#include <string>

namespace troupe {

/// Bad usage, settings or data: the user can mend it, and a command exits with status 2.
class input_error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// The generation has ended: unwind, and commit nothing.
class interrupted : public std::runtime_error {
public:
  interrupted() : std::runtime_error("the generation has ended") {}
};

/// The back end failed. This asks for a fence, and never tears anything down by itself.
class communication_error : public std::runtime_error {
public:
  explicit communication_error(const std::string& message, int suspect = -1)
      : std::runtime_error(message), suspect_(suspect) {}

  /// The rank that could not be reached, or -1 if that is not known.
  int suspect() const { return suspect_; }

private:
  int suspect_;
};

} // namespace troupe
