#include "tests/support/event_follower.hpp"

#include "tests/support/processes.hpp"

#include <fstream>

namespace troupe::testing {

json event_follower::next(const std::string& name,
                          const std::function<bool(const json&)>& matches) {
  const auto what = "a matching \"" + name + "\" event";
  const auto found = [&] {
    read_more();
    while (passed_ < events_.size()) {
      const auto& event = events_[passed_++];
      if (event.at("event") == name && (!matches || matches(event)))
        return true;
    }
    if (!events_.empty() && events_.back().at("event") == "finished")
      throw std::runtime_error("the job finished without " + what + "\n" + latest());
    return false;
  };
  wait_until(what, found, [this] { return latest(); });
  return events_[passed_ - 1];
}

void event_follower::skip_to_end() {
  read_more();
  passed_ = events_.size();
}

std::vector<json> event_follower::all(const std::string& name) {
  read_more();
  std::vector<json> chosen;
  for (const auto& event : events_)
    if (name.empty() || event.at("event") == name)
      chosen.push_back(event);
  return chosen;
}

void event_follower::read_more() {
  std::ifstream in(file_);
  in.seekg(read_to_);
  // A line that meets the end of the file is still being written.
  for (std::string line; std::getline(in, line) && !in.eof();) {
    events_.push_back(json::parse(line));
    read_to_ += static_cast<std::streamoff>(line.size()) + 1;
  }
}

std::string event_follower::latest() const {
  std::string text;
  int shown = 0;
  int steps = 0;
  for (auto event = events_.rbegin(); event != events_.rend() && shown < 40; ++event) {
    if (event->at("event") == "step" && ++steps > 3)
      continue;
    text.insert(0, event->dump() + "\n");
    ++shown;
  }
  return "the latest events of " + file_.string() + ", with three steps at most:\n" + text;
}

std::vector<int> pids_of(const json& ranked) {
  std::vector<int> pids;
  for (const auto& worker : ranked.at("workers"))
    pids.push_back(worker.at("pid"));
  return pids;
}

} // namespace troupe::testing
