#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace troupe {

/// Makes whole lines of a stream's pieces, and cuts those over 64 KiB.
class line_joiner {
public:
  /// The lines that `bytes` complete, each after `prefix`.
  std::string add(std::string_view bytes, std::string_view prefix) {
    constexpr size_t longest = size_t{64} << 10U;
    std::string lines;
    for (size_t at = 0; at < bytes.size(); ++at) {
      open_line_ += bytes[at];
      // A progress bar redraws its line after a lone carriage return.
      const bool ends =
          bytes[at] == '\n' || (bytes[at] == '\r' && !bytes.substr(at).starts_with("\r\n"));
      if (ends || open_line_.size() == longest)
        lines.append(prefix).append(std::exchange(open_line_, {})).append(ends ? "" : "\n");
    }
    return lines;
  }

  /// Ends the line that is open, if one is.
  std::string finish(std::string_view prefix) {
    return open_line_.empty() ? "" : add("\n", prefix);
  }

private:
  std::string open_line_;
};

} // namespace troupe
