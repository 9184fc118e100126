#pragma once

#include "actors/protocol/interfaces.hpp"

namespace troupe {

/// Keeps a job's latest output, and sends it to each reader as fast as that takes it.
class log_feed {
public:
  using sender = std::function<void(const reader_actor&, logs_found)>;

  explicit log_feed(sender send) : send_(std::move(send)) {}

  void add(std::vector<output_chunk> chunks);

  void admit(const reader_actor& reader, const read_logs& request);
  void taken(const caf::actor_addr& reader);
  void forget(const caf::actor_addr& reader) { readers_.erase(reader); }

  /// Whether this reader has yet to take what it was sent.
  bool waits_for(const caf::actor_addr& reader) const;

  /// The job has ended: each reader is sent all the rest.
  void close();

private:
  struct place {
    reader_actor handle;
    read_logs request;
    int64_t position = 0;
    bool in_flight = false;
  };

  void serve();

  sender send_;
  output_store store_{4 * chunk_bytes};
  std::map<caf::actor_addr, place> readers_;
  bool closed_ = false;
};

} // namespace troupe
