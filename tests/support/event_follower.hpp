#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace troupe::testing {

using json = nlohmann::json;

/// Reads a job's `events.jsonl` while it is written, from its start. The file need not exist yet.
class event_follower {
public:
  explicit event_follower(const std::filesystem::path& out) : file_(out / "events.jsonl") {}

  /// The next event called `name` that `matches`; the events up to it are not seen again. Throws,
  /// with the latest events, at the deadline or if the job finishes without one.
  json next(const std::string& name, const std::function<bool(const json&)>& matches = {});

  /// Makes `next` pass over everything that has been written so far.
  void skip_to_end();

  /// All events so far, or all that are called `name`, whatever `next` has passed.
  std::vector<json> all(const std::string& name = "");

private:
  void read_more();
  std::string latest() const;

  std::filesystem::path file_;
  std::streamoff read_to_ = 0;
  std::vector<json> events_;
  size_t passed_ = 0;
};

/// The pids of a `ranked` event's workers, or of a job's in `status --json`, in their order.
std::vector<int> pids_of(const json& ranked);

} // namespace troupe::testing
