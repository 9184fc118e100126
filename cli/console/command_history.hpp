#pragma once

#include <filesystem>
#include <histedit.h>
#include <memory>
#include <string>

namespace troupe {

/// The last thousand commands, kept in a file that several consoles can share.
class command_history {
public:
  explicit command_history(std::filesystem::path file);

  /// A file that cannot be written costs only the history of later consoles.
  void add(const std::string& line);

  History* handle() const { return own_.get(); }

private:
  using list = std::unique_ptr<History, void (*)(History*)>;

  list load() const;

  std::filesystem::path file_;
  list own_;
};

} // namespace troupe
