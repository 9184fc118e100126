#pragma once

#include "base/text.hpp"

#include <bit>
#include <string>
#include <utility>

namespace troupe {

/// Makes any bytes safe for a terminal, one at a time. Line breaks, tabs and the characters of
/// UTF-8 pass, and all else becomes an escape.
class safe_text {
public:
  /// What can be printed now.
  std::string add(char byte) {
    const int lead = std::countl_one(static_cast<unsigned char>(byte));
    if (lead == 1 && wanted_ > 0) {
      held_ += byte;
      return --wanted_ > 0 ? "" : finish();
    }
    if (byte == '\n' && held_ == "\r")
      held_.clear();
    const auto ready = finish();
    if (byte == '\n' || byte == '\t')
      return ready + byte;
    held_ = byte;
    wanted_ = lead >= 2 && lead <= 4 ? lead - 1 : 0;
    return wanted_ > 0 || byte == '\r' ? ready : ready + finish();
  }

  /// What has been held back for the rest of its character.
  std::string finish() {
    wanted_ = 0;
    return printable(std::exchange(held_, {}));
  }

private:
  std::string held_;
  int wanted_ = 0;
};

} // namespace troupe
