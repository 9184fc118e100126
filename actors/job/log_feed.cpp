#include "actors/job/log_feed.hpp"

namespace troupe {

void log_feed::add(std::vector<output_chunk> chunks) {
  for (auto& chunk : chunks)
    store_.add(std::move(chunk));
  serve();
}

void log_feed::admit(const reader_actor& reader, const read_logs& request) {
  readers_[reader.address()] = {reader, request};
  serve();
}

void log_feed::taken(const caf::actor_addr& reader) {
  if (const auto found = readers_.find(reader); found != readers_.end())
    found->second.in_flight = false;
  serve();
}

bool log_feed::waits_for(const caf::actor_addr& reader) const {
  const auto found = readers_.find(reader);
  return found != readers_.end() && found->second.in_flight;
}

void log_feed::close() {
  closed_ = true;
  serve();
}

void log_feed::serve() {
  for (auto next = readers_.begin(); next != readers_.end();) {
    auto& reader = next->second;
    const bool last = closed_ || !reader.request.follow;
    while (reader.position < store_.end() && (last || !reader.in_flight)) {
      auto chunks = store_.read(reader.position, chunk_bytes / 2);
      if (const int rank = reader.request.rank; rank >= 0)
        std::erase_if(chunks, [&](const output_chunk& each) { return each.rank != rank; });
      reader.in_flight = !chunks.empty();
      if (reader.in_flight)
        send_(reader.handle, {std::move(chunks)});
    }
    if (last)
      send_(reader.handle, {.last = true});
    next = last ? readers_.erase(next) : std::next(next);
  }
}

} // namespace troupe
