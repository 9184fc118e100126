#pragma once

#include "cli/session/session.hpp"

namespace troupe {

/// While a console waits for the keyboard, this has it follow the jobs that others start, and
/// attaches it again to a supervisor that was restarted.
class job_watcher {
public:
  job_watcher(console_state& console, screen& out);

private:
  void look(const std::stop_token& stop);
  void follow(const std::vector<job_id>& running);

  console_state& console_;
  screen& out_;
  std::weak_ptr<connection> lost_; ///< The one whose loss has been told.
  bool has_looked_ = false;
  std::jthread thread_;
};

} // namespace troupe
