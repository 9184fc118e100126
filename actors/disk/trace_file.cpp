#include "actors/disk/trace_file.hpp"

#include <nlohmann/json.hpp>

namespace troupe {
namespace {

constexpr size_t most_trace_mebibytes = 256;

/// Viewers drop negative times, and another host's clock may be behind that of the first span.
constexpr int64_t trace_lead_ns = 60'000'000'000;

double as_microseconds(int64_t nanoseconds) {
  return static_cast<double>(nanoseconds) / 1000;
}

} // namespace

void trace_file::add(int rank, const std::vector<trace_span>& spans) {
  if (given_up_ || spans.empty())
    return;
  if (!begun()) {
    origin_ns_ = spans.front().begin_ns - trace_lead_ns;
    file_.open(path_, std::ios::binary);
  }
  auto events = events_of(rank, spans);
  if (bytes_ == 0)
    events.front() = '[';
  const bool full = bytes_ + events.size() > most_trace_mebibytes << 20U;
  if (!full)
    file_.seekp(static_cast<std::streamoff>(bytes_)) << events << "\n]\n" << std::flush;
  bytes_ += events.size();
  given_up_ = full || !file_;
  if (full)
    throw std::runtime_error(path_.string() + " has reached its limit of " +
                             std::to_string(most_trace_mebibytes) + " MiB; trace fewer steps");
  if (!file_)
    throw std::runtime_error("cannot write " + path_.string());
}

std::string trace_file::events_of(int rank, const std::vector<trace_span>& spans) {
  using nlohmann::json;
  std::string events;
  const auto append = [&](json event) {
    // Viewers take process 0 for the kernel's idle task.
    event["pid"] = event["tid"] = rank + 1;
    events += ",\n" + event.dump(-1, ' ', false, json::error_handler_t::replace);
  };
  if (ranks_.insert(rank).second)
    append({{"ph", "M"},
            {"name", "process_name"},
            {"args", {{"name", "rank " + std::to_string(rank)}}}});
  for (const auto& span : spans)
    append({{"ph", "X"},
            {"name", span.name},
            {"ts", as_microseconds(span.begin_ns - origin_ns_)},
            {"dur", as_microseconds(span.length_ns)}});
  return events;
}

} // namespace troupe
